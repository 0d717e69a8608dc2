#include "server/routes.hpp"
#include "server/request/common_fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/encodings.hpp"
#include "base/json.hpp"
#include "ingot/error.hpp"
#include "server/anthropic/reply.hpp"
#include "server/embedding/reply.hpp"
#include "server/http/log.hpp"
#include "server/infill/reply.hpp"
#include "server/ollama/models.hpp"
#include "server/ollama/reply.hpp"
#include "server/openai/reply.hpp"
#include "server/responses/reply.hpp"
#include "server/web/web.hpp"

namespace ingot::server {
namespace {

bool speaks_anthropic(const HttpRequest& request) {
  if (request.path.starts_with("/v1/messages")) return true;
  return request.path.starts_with("/v1/models") && !request.header("anthropic-version").empty();
}

SlowWork::Refuse error_shape(const HttpRequest& request) {
  if (request.path.starts_with("/api/")) return ollama_error;
  return speaks_anthropic(request) ? anthropic_error : openai_error;
}

/// For the APIs whose agents ask every model to think: a model that cannot just answers.
ChatInput thinking_if_able(ChatInput input, const Model& model) {
  if (!model.can_reason()) input.reasoning_effort.clear();
  return input;
}

/// The log holds no prompts, and a chat template may quote one in an error.
std::string_view without_template_words(std::string_view reason) {
  const bool is_templates =
      reason.starts_with("the chat template refuses") || reason.starts_with("chat template, line");
  return is_templates ? reason.substr(0, reason.find(':')) : reason;
}

/// Counts memory that a request is about to take, or refuses it.
void hold(const HttpRequest& request, size_t bytes) {
  request.held.add(bytes);
  if (request.held.is_too_much()) throw Refusal({503, request.held.excess(), HeldBytes::excess_code});
}

std::string_view method_of(const HttpRequest& request) {
  return request.method == "HEAD" ? "GET" : std::string_view(request.method);
}

std::string response_id(const HttpRequest& request) {
  return request.path.substr(std::string_view("/v1/responses/").size());
}

HttpResponse no_such_response(const std::string& id) {
  return openai_error({404, fmt::format("the response '{}' was not found", id), "not_found"});
}

ImagePolicy within(std::chrono::seconds timeout, ImagePolicy images) {
  images.timeout = std::min(images.timeout, timeout);
  return images;
}

}  // namespace

Routes::Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout,
               size_t store_bytes)
    : served_(std::move(served)),
      access_(std::move(access)),
      slow_work_(within(timeout, std::move(images))),
      timeout_(timeout),
      store_(store_bytes) {}

const JsonField& Routes::Call::open_body() {
  if (body) return *body;
  body = parse_body(request.body);
  caller = identify_caller(request, *body);
  return *body;
}

void Routes::Call::attach(CompletionRequest& completion) const {
  completion.held = request.held;
  completion.options.cancel = request.cancel;
  completion.options.cache_scope = caller.scope;
}

std::span<const Routes::Route> Routes::api_routes() {
  static constexpr auto routes = std::to_array<Route>({
      {"POST", "/v1/chat/completions", &Routes::chat},
      {"POST", "/v1/completions", &Routes::complete},
      {"POST", "/v1/responses", &Routes::responses},
      {"POST", "/v1/messages", &Routes::messages},
      {"POST", "/v1/messages/count_tokens", &Routes::count_tokens},
      {"POST", "/v1/embeddings", &Routes::embeddings},
      {"POST", "/v1/rerank", &Routes::rerank},
      {"POST", "/v2/rerank", &Routes::rerank},
      {"POST", "/rerank", &Routes::rerank},
      {"POST", "/v1/chat/completions/render", &Routes::render_chat},
      {"POST", "/v1/completions/render", &Routes::render_completion},
      {"POST", "/v1/responses/render", &Routes::render_response_input},
      {"GET", "/v1/responses/resp_*", &Routes::show_response},
      {"DELETE", "/v1/responses/resp_*", &Routes::delete_response},
      {"GET", "/v1/models", &Routes::list_models},
      {"GET", "/v1/models/**", &Routes::show_model},
      {"GET", "/v1", &Routes::list_routes},
      {"POST", "/tokenize", &Routes::tokenize},
      {"POST", "/detokenize", &Routes::detokenize},
      {"POST", "/infill", &Routes::infill},
      {"POST", "/api/chat", &Routes::api_chat},
      {"POST", "/api/generate", &Routes::api_generate},
      {"POST", "/api/embed", &Routes::api_embed},
      {"POST", "/api/embeddings", &Routes::api_embeddings},
      {"GET", "/api/tags", &Routes::api_tags},
      {"POST", "/api/show", &Routes::api_show},
      {"GET", "/api/ps", &Routes::api_ps},
      {"GET", "/api/version", &Routes::api_version},
      {"GET", "/health", &Routes::health},
      {"GET", "/metrics", &Routes::metrics},
  });
  return routes;
}

std::vector<Routes::Route> Routes::find_routes(std::string_view path) {
  if (const WebFile* file = find_web_file(path)) return {{"GET", file->path, &Routes::web_file}};
  if (path.ends_with('/')) path.remove_suffix(1);
  std::vector<Route> found;
  for (const Route& route : api_routes()) {
    const std::string_view fixed = route.path.substr(0, route.path.find('*'));
    const bool may_go_on =
        route.path.ends_with("**") ||
        (route.path.ends_with('*') && path.find('/', fixed.size()) == std::string_view::npos);
    if (may_go_on ? path.starts_with(fixed) : path == fixed) found.push_back(route);
  }
  return found;
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request) {
  if (const auto refusal = access_.refuse_foreign(request)) return error_shape(request)(*refusal);
  // A browser's preflight carries no key, and nor does a load balancer's probe.
  if (request.method == "OPTIONS" && access_.shares_with(request))
    return HttpResponse{.status = 204, .headers = {}};
  // The chat page holds no secret, and is what asks for the key.
  const bool is_open = request.path == "/health" || find_web_file(request.path) != nullptr;
  if (!is_open && !access_.is_authorized(request)) {
    return error_shape(request)(
        {401, "the API key is missing or wrong: send 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
         "invalid_api_key"});
  }
  if (const auto refusal = refuse_model_change(request.path)) return ollama_error(*refusal);
  std::vector<std::string_view> methods;
  for (const Route& route : find_routes(request.path)) methods.push_back(route.method);
  if (methods.empty())
    return error_shape(request)({404, fmt::format("there is no route {}", request.path), "not_found"});
  if (std::ranges::count(methods, method_of(request)) > 0) return std::nullopt;
  const std::string allowed = fmt::to_string(fmt::join(methods, ", "));
  HttpResponse response =
      error_shape(request)({405, fmt::format("{} takes {}", request.path, allowed), "method_not_allowed"});
  response.headers["Allow"] = allowed;
  return response;
}

template <class Serve>
HttpResponse Routes::answer(Call call, Serve&& serve) {
  HttpResponse response;
  try {
    response = serve(call);
  } catch (const std::exception& exception) {
    response = error_shape(call.request)(describe(exception));
  }
  response.lasting_headers.merge(call.headers);
  return response;
}

HttpResponse Routes::handle(const HttpRequest& request) {
  return answer({.request = request}, [&](Call& call) {
    // `screen` has refused a method that the path does not take.
    const std::vector<Route> routes = find_routes(request.path);
    const auto route = std::ranges::find(routes, method_of(request), &Route::method);
    return (this->*(route == routes.end() ? routes.at(0) : *route).serve)(call);
  });
}

HttpResponse Routes::refuse(const HttpRequest& request, int status, const std::string& message,
                            const char* code) {
  return error_shape(request)({status, message, code});
}

void Routes::add_headers(const HttpRequest& request, HttpHeaders& headers) {
  access_.add_cors_headers(request, headers);
}

void Routes::record(const HttpRequest& request, int status, double seconds, std::string_view reason) {
  const bool is_probe =
      request.path == "/health" || request.path == "/metrics" || request.path.ends_with("/render");
  if (status == 200 && is_probe) return;
  if (status < 400 && find_web_file(request.path) != nullptr) return;
  metrics_.count_response(status);
  log_info(fmt::format("{} {:.0f} ms {} {}{}{}", status, seconds * 1000, request.method, request.path,
                       reason.empty() ? "" : ": ", without_template_words(reason)));
}

template <class Read>
auto Routes::read_body(Call& call, const Read& read) {
  auto result = read(call.open_body());
  call.headers = unread_.review(*call.body);
  call.body.reset();  // before the chat is made
  return result;
}

HttpResponse Routes::with_history(Call& call, std::function<HttpResponse(Call&, ResponsesRequest)> use) {
  call.open_body();
  ResponseHistory history = recall_history(*call.body, call.caller, store_);
  const bool is_slow = history.bytes >= HeldBytes::large;
  if (is_slow) hold(call.request, history.bytes + overhead_bytes(call.body->tree()));

  auto serve = [this, history = std::move(history), use = std::move(use)](Call& own) {
    ResponsesRequest read =
        read_body(own, [&](const JsonField& body) { return read_responses_request(body, history); });
    read.chat = thinking_if_able(std::move(read.chat), served_.model);
    return use(own, std::move(read));
  };
  if (!is_slow) return serve(call);
  auto work = [request = call.request, caller = call.caller, body = std::move(call.body),
               serve = std::move(serve)](const auto& /*files*/) mutable {
    return answer({.request = request, .body = std::move(body), .caller = caller}, serve);
  };
  return slow_work_.defer({}, call.request.held, std::move(work), openai_error);
}

HttpResponse Routes::with_chat(const HttpRequest& request, ChatInput input, const GenerateOptions& options,
                               std::function<HttpResponse(const Chat&)> use) {
  const bool has_grammar =
      binds_answer(options) || options.tool_choice == ToolChoice::required || input.has_strict_tools;
  if (input.image_urls.empty() && !has_grammar) return use(std::move(input).make_chat({}));
  std::vector<std::string> urls = input.remote_urls();
  const size_t waiting_bytes = input.overhead_bytes();
  hold(request, waiting_bytes);
  auto work = [input = std::move(input), use = std::move(use), held = request.held,
               waiting_bytes](std::vector<std::string> files) mutable {
    const Chat chat = std::move(input).make_chat(std::move(files));
    held.remove(waiting_bytes);
    return use(chat);
  };
  return slow_work_.defer(std::move(urls), request.held, std::move(work), error_shape(request));
}

HttpResponse Routes::with_schema(const HttpRequest& request, const GenerateOptions& options,
                                 std::function<HttpResponse()> use) {
  if (!binds_answer(options)) return use();
  return slow_work_.defer(
      {}, request.held, [use = std::move(use)](const auto& /*files*/) { return use(); },
      error_shape(request));
}

template <class Read>
HttpResponse Routes::encode(Call& call, Task task, const Read& read) {
  if (served_.model.task() != task) {
    const char* lack = task == Task::embed ? "gives no embeddings" : "is no reranker";
    throw Refusal({400, fmt::format("the model '{}' {}", served_.name, lack), "unsupported_route"});
  }
  auto request = read_body(call, read);
  request.options.cancel = call.request.cancel;
  const size_t bytes = bytes_to_hold(served_, request);
  if (const size_t most = call.request.held.most_for_one(); bytes > most) {
    throw Refusal(
        {400,
         fmt::format("the request would take {} bytes, but the limit is {}: send fewer texts", bytes, most),
         "request_too_large"});
  }
  hold(call.request, bytes);
  return start_encoding(served_, std::move(request), error_shape(call.request));
}

HttpResponse Routes::chat(Call& call) {
  const auto read = std::make_shared<OpenAiRequest>(read_body(call, read_chat_request));
  call.attach(read->completion);
  return with_chat(call.request, std::move(read->chat), read->completion.options,
                   [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(std::move(*read));
                   });
}

HttpResponse Routes::complete(Call& call) {
  const auto read = std::make_shared<OpenAiRequest>(
      read_body(call, [&](const JsonField& body) { return read_completion_request(body, served_); }));
  call.attach(read->completion);
  return with_schema(call.request, read->completion.options,
                     [this, read] { return start(std::move(*read)); });
}

HttpResponse Routes::messages(Call& call) {
  const auto read = std::make_shared<MessagesRequest>(read_body(call, read_messages_request));
  call.attach(read->completion);
  return with_chat(call.request, thinking_if_able(std::move(read->chat), served_.model),
                   read->completion.options, [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(read->completion, [&] { return make_messages_writer(served_, *read); });
                   });
}

HttpResponse Routes::count_tokens(Call& call) {
  return with_chat(call.request, thinking_if_able(read_body(call, read_messages_request).chat, served_.model),
                   GenerateOptions(), [this](const Chat& chat) {
                     return token_count_response(served_.model.encode(chat).size());
                   });
}

HttpResponse Routes::responses(Call& call) {
  return with_history(call, [this](Call& own, ResponsesRequest request) {
    const auto read = std::make_shared<ResponsesRequest>(std::move(request));
    own.attach(read->completion);
    if (!served_.model.can_reason()) read->style.echoed.erase("reasoning");
    if (!store_.is_on()) read->style.stored.reset();
    if (read->style.stored) read->style.stored->caller = own.caller;
    return with_chat(own.request, std::move(read->chat), read->completion.options,
                     [this, read](const Chat& chat) {
                       read->completion.prompts = {chat};
                       return start(std::move(*read));
                     });
  });
}

HttpResponse Routes::start(const Call& call, OllamaRequest request) {
  const auto read = std::make_shared<OllamaRequest>(std::move(request));
  call.attach(read->completion);
  const auto begin = [this, read] {
    return start(read->completion, [&] { return make_ollama_writer(served_, *read); });
  };
  if (!read->chat) {
    if (read->completion.prompts.empty()) return ollama_loaded(served_, *read);
    return with_schema(call.request, read->completion.options, begin);
  }
  return with_chat(call.request, std::move(*read->chat), read->completion.options,
                   [this, read, begin](const Chat& chat) {
                     read->completion.prompts = {after_context(*read, chat, served_.model)};
                     return begin();
                   });
}

HttpResponse Routes::start(ResponsesRequest request) {
  const bool stream = request.completion.stream;
  try {
    return start(request.completion, [&] {
      return make_responses_writer(served_.name, std::move(request.style), stream, store_);
    });
  } catch (const Error& error) {
    if (!stream || error.code() != ErrorCode::context_length_exceeded) throw;
    return failed_response_stream(served_.name, describe(error));
  }
}

HttpResponse Routes::start(OpenAiRequest request) {
  return start(request.completion,
               [&] { return make_openai_writer(served_, std::move(request.style), request.completion); });
}

HttpResponse Routes::start(const CompletionRequest& request, const MakeWriter& make_writer) {
  return start_completion(served_.model, request, make_writer, metrics_, timeout_);
}

HttpResponse Routes::render(const HttpRequest& request, ChatInput input) {
  return with_chat(request, std::move(input), GenerateOptions(),
                   [this](const Chat& chat) { return render_response(served_.model, {chat}); });
}

HttpResponse Routes::render_chat(Call& call) {
  return render(call.request, read_body(call, read_chat_request).chat);
}

HttpResponse Routes::render_completion(Call& call) {
  const OpenAiRequest read =
      read_body(call, [&](const JsonField& body) { return read_completion_request(body, served_); });
  return render_response(served_.model, read.completion.prompts);
}

HttpResponse Routes::render_response_input(Call& call) {
  return with_history(
      call, [this](Call& own, ResponsesRequest read) { return render(own.request, std::move(read.chat)); });
}

HttpResponse Routes::show_response(Call& call) {
  const std::string query = "&" + call.request.query + "&";
  if (query.find("&stream=") != std::string::npos && query.find("&stream=false&") == std::string::npos) {
    throw Refusal({400, "'stream' is not supported here: a stored response is given only whole",
                   "unsupported_parameter", "stream"});
  }
  const std::string id = response_id(call.request);
  const auto stored = store_.find(credential_of(call.request), id);
  if (!stored) return no_such_response(id);
  hold(call.request, stored->json.size());
  return {.body = stored->json};
}

HttpResponse Routes::delete_response(Call& call) {
  const std::string id = response_id(call.request);
  return store_.remove(credential_of(call.request), id) ? deleted_response(id) : no_such_response(id);
}

HttpResponse Routes::describe_model(const HttpRequest& request, bool as_list) const {
  return (speaks_anthropic(request) ? anthropic_model : openai_model)(served_, as_list);
}

HttpResponse Routes::list_models(Call& call) {
  return describe_model(call.request, /*as_list=*/true);
}

HttpResponse Routes::show_model(Call& call) {
  const std::string name = percent_decode(call.request.path.substr(std::string_view("/v1/models/").size()));
  if (name == served_.name) return describe_model(call.request, /*as_list=*/false);
  return error_shape(call.request)(
      {404, fmt::format("the model here is '{}', not '{}'", served_.name, name), "model_not_found"});
}

HttpResponse Routes::tokenize(Call& call) {
  TokenizeRequest read =
      read_body(call, [&](const JsonField& body) { return read_tokenize_request(body, served_.model); });
  if (!read.chat) return tokenize_response(served_, read);
  return with_chat(call.request, std::move(*read.chat), GenerateOptions(),
                   [this, spell = read.with_spellings](const Chat& chat) {
                     return tokenize_response(
                         served_, {.tokens = served_.model.encode(chat), .with_spellings = spell});
                   });
}

HttpResponse Routes::detokenize(Call& call) {
  const std::vector<Token> tokens =
      read_body(call, [&](const JsonField& body) { return read_detokenize_request(body, served_.model); });
  return detokenize_response(served_.model.tokenizer().decode(tokens));
}

HttpResponse Routes::infill(Call& call) {
  InfillRequest read =
      read_body(call, [&](const JsonField& body) { return read_infill_request(body, served_); });
  call.attach(read.completion);
  return start(read.completion, [&] { return make_infill_writer(served_, read); });
}

HttpResponse Routes::api_chat(Call& call) {
  return start(call,
               read_body(call, [&](const JsonField& body) { return read_ollama_chat(body, served_.model); }));
}

HttpResponse Routes::api_generate(Call& call) {
  return start(call,
               read_body(call, [&](const JsonField& body) { return read_ollama_generate(body, served_); }));
}

HttpResponse Routes::embeddings(Call& call) {
  return encode(call, Task::embed, read_openai_embeddings);
}

HttpResponse Routes::rerank(Call& call) {
  return encode(call, Task::rerank, read_rerank_request);
}

HttpResponse Routes::api_embed(Call& call) {
  return encode(call, Task::embed, read_ollama_embed);
}

HttpResponse Routes::api_embeddings(Call& call) {
  return encode(call, Task::embed, read_ollama_embeddings);
}

HttpResponse Routes::api_tags(Call& /*call*/) {
  return ollama_tags(models());
}

HttpResponse Routes::api_show(Call& call) {
  return read_body(call,
                   [&](const JsonField& body) { return ollama_show(read_shown_model(body, models())); });
}

HttpResponse Routes::api_ps(Call& /*call*/) {
  return ollama_ps(models());
}

HttpResponse Routes::api_version(Call& /*call*/) {
  return ollama_version();
}

HttpResponse Routes::list_routes(Call& /*call*/) {
  Json routes = Json::array();
  for (const Route& route : api_routes()) {
    std::string path(route.path.substr(0, route.path.find('*')));
    if (route.path.ends_with('*')) path += route.path.ends_with("**") ? "{name}" : "{id}";
    routes.push_back({{"method", std::string(route.method)}, {"path", path}});
  }
  return {.body = dump(Json{{"object", "list"}, {"data", routes}})};
}

HttpResponse Routes::web_file(Call& call) {
  return web_response(*find_web_file(call.request.path), call.request);
}

HttpResponse Routes::health(Call& /*call*/) {
  const std::string failure = served_.model.stats().failure;
  return failure.empty() ? HttpResponse{.body = R"({"status":"ok"})"}
                         : openai_error({503, failure, "engine_failed"});
}

HttpResponse Routes::metrics(Call& /*call*/) {
  return {.body = metrics_.render(served_.model.stats()),
          .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace ingot::server
