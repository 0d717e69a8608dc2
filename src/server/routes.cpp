#include "server/routes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "server/log.hpp"
#include "server/messages_reply.hpp"
#include "server/openai_reply.hpp"
#include "server/responses_reply.hpp"

namespace ingot::server {
namespace {

constexpr std::string_view model_path = "/v1/models/";

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    const char* digits = text.data() + i + 1;
    if (byte == '%' && i + 2 < text.size()) i += std::from_chars(digits, digits + 2, byte, 16).ptr - digits;
    result += static_cast<char>(byte);
  }
  return result;
}

bool speaks_anthropic(const HttpRequest& request) {
  if (request.path.starts_with("/v1/messages")) return true;
  return request.path.starts_with("/v1/models") && !request.header("anthropic-version").empty();
}

SlowWork::Refuse error_shape(const HttpRequest& request) {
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

/// Gives a completion what it needs of its HTTP request.
void attach(CompletionRequest& completion, const HttpRequest& request) {
  completion.held = request.held;
  completion.options.cancel = request.cancel;
}

ImagePolicy within(std::chrono::seconds timeout, ImagePolicy images) {
  images.timeout = std::min(images.timeout, timeout);
  return images;
}

}  // namespace

Routes::Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout)
    : served_(std::move(served)),
      access_(std::move(access)),
      slow_work_(within(timeout, std::move(images))),
      timeout_(timeout) {}

const Routes::Route* Routes::find_route(std::string_view path) {
  static constexpr auto routes = std::to_array<Route>({
      {"POST", "/v1/chat/completions", &Routes::chat},
      {"POST", "/v1/completions", &Routes::complete},
      {"POST", "/v1/responses", &Routes::responses},
      {"POST", "/v1/messages", &Routes::messages},
      {"POST", "/v1/messages/count_tokens", &Routes::count_tokens},
      {"POST", "/v1/chat/completions/render", &Routes::render_chat},
      {"POST", "/v1/completions/render", &Routes::render_completion},
      {"POST", "/v1/responses/render", &Routes::render_response_input},
      {"GET", "/v1/models", &Routes::list_models},
      {"GET", model_path, &Routes::show_model},
      {"POST", "/tokenize", &Routes::tokenize},
      {"POST", "/detokenize", &Routes::detokenize},
      {"GET", "/health", &Routes::health},
      {"GET", "/metrics", &Routes::metrics},
  });
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const Route& route : routes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
  }
  return nullptr;
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request) {
  // A browser's preflight carries no key, and nor does a load balancer's probe.
  if (request.method == "OPTIONS" && !access_.origins.empty())
    return HttpResponse{.status = 204, .headers = {}};
  if (request.path != "/health" && !access_.is_authorized(request)) {
    return error_shape(request)(
        {401, "the API key is missing or wrong: send 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
         "invalid_api_key"});
  }
  const Route* route = find_route(request.path);
  if (route == nullptr)
    return error_shape(request)({404, fmt::format("there is no route {}", request.path), "not_found"});
  if (route->method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
  HttpResponse response = error_shape(request)(
      {405, fmt::format("{} takes {}", request.path, route->method), "method_not_allowed"});
  response.headers["Allow"] = route->method;
  return response;
}

HttpResponse Routes::handle(const HttpRequest& request) {
  try {
    return (this->*find_route(request.path)->serve)(request);
  } catch (const std::exception& exception) {
    return error_shape(request)(describe(exception));
  }
}

HttpResponse Routes::refuse(const HttpRequest& request, int status, const std::string& message) {
  return error_shape(request)({status, message});
}

void Routes::add_headers(const HttpRequest& request, HttpHeaders& headers) {
  access_.add_cors_headers(request, headers);
}

void Routes::record(const HttpRequest& request, int status, double seconds, std::string_view reason) {
  const bool is_probe =
      request.path == "/health" || request.path == "/metrics" || request.path.ends_with("/render");
  if (status == 200 && is_probe) return;
  metrics_.count_response(status);
  log_info(fmt::format("{} {:.0f} ms {} {}{}{}", status, seconds * 1000, request.method, request.path,
                       reason.empty() ? "" : ": ", without_template_words(reason)));
}

HttpResponse Routes::with_chat(const HttpRequest& request, ChatInput input, const GenerateOptions& options,
                               std::function<HttpResponse(const Chat&)> use) {
  const bool has_grammar =
      options.json_schema || options.tool_choice == ToolChoice::required || input.has_strict_tools;
  if (!input.has_images && !has_grammar) return use(input.make_chat({}));
  std::vector<std::string> urls = std::move(input.image_urls);
  auto work = [input = std::move(input), use = std::move(use)](const std::vector<std::string>& files) {
    return use(input.make_chat(files));
  };
  return slow_work_.defer(std::move(urls), request.held, std::move(work), error_shape(request));
}

HttpResponse Routes::chat(const HttpRequest& request) {
  const auto read = std::make_shared<OpenAiRequest>(read_chat_request(request.body));
  attach(read->completion, request);
  return with_chat(request, std::move(read->chat), read->completion.options, [this, read](const Chat& chat) {
    read->completion.prompts = {chat};
    return start(std::move(*read));
  });
}

HttpResponse Routes::complete(const HttpRequest& request) {
  const auto read = std::make_shared<OpenAiRequest>(read_completion_request(request.body, served_));
  attach(read->completion, request);
  if (!read->completion.options.json_schema) return start(std::move(*read));
  return slow_work_.defer(
      {}, request.held, [this, read](const auto& /*files*/) { return start(std::move(*read)); },
      openai_error);
}

HttpResponse Routes::messages(const HttpRequest& request) {
  const auto read = std::make_shared<MessagesRequest>(read_messages_request(request.body));
  attach(read->completion, request);
  return with_chat(request, thinking_if_able(std::move(read->chat), served_.model), read->completion.options,
                   [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(read->completion, [&] { return make_messages_writer(served_, *read); });
                   });
}

HttpResponse Routes::count_tokens(const HttpRequest& request) {
  return with_chat(
      request, thinking_if_able(read_messages_request(request.body).chat, served_.model), GenerateOptions(),
      [this](const Chat& chat) { return token_count_response(served_.model.encode(chat).size()); });
}

HttpResponse Routes::responses(const HttpRequest& request) {
  const auto read = std::make_shared<ResponsesRequest>(read_responses_request(request.body));
  attach(read->completion, request);
  if (!served_.model.can_reason()) read->style.echoed.erase("reasoning");
  return with_chat(request, thinking_if_able(std::move(read->chat), served_.model), read->completion.options,
                   [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(read->completion, [&] {
                       return make_responses_writer(served_.name, std::move(read->style),
                                                    read->completion.stream);
                     });
                   });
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

HttpResponse Routes::render_chat(const HttpRequest& request) {
  return render(request, read_chat_request(request.body).chat);
}

HttpResponse Routes::render_completion(const HttpRequest& request) {
  return render_response(served_.model, read_completion_request(request.body, served_).completion.prompts);
}

HttpResponse Routes::render_response_input(const HttpRequest& request) {
  return render(request, thinking_if_able(read_responses_request(request.body).chat, served_.model));
}

HttpResponse Routes::describe_model(const HttpRequest& request, bool as_list) const {
  return (speaks_anthropic(request) ? anthropic_model : openai_model)(served_, created_, as_list);
}

HttpResponse Routes::list_models(const HttpRequest& request) {
  return describe_model(request, /*as_list=*/true);
}

HttpResponse Routes::show_model(const HttpRequest& request) {
  const std::string name = percent_decoded(std::string_view(request.path).substr(model_path.size()));
  if (name == served_.name) return describe_model(request, /*as_list=*/false);
  return error_shape(request)(
      {404, fmt::format("the model here is '{}', not '{}'", served_.name, name), "model_not_found"});
}

HttpResponse Routes::tokenize(const HttpRequest& request) {
  TokenizeRequest read = read_tokenize_request(request.body, served_.model);
  if (!read.chat) return tokenize_response(served_, read);
  return with_chat(request, std::move(*read.chat), GenerateOptions(),
                   [this, spell = read.with_spellings](const Chat& chat) {
                     return tokenize_response(
                         served_, {.tokens = served_.model.encode(chat), .with_spellings = spell});
                   });
}

HttpResponse Routes::detokenize(const HttpRequest& request) {
  return detokenize_response(
      served_.model.tokenizer().decode(read_detokenize_request(request.body, served_.model)));
}

HttpResponse Routes::health(const HttpRequest& /*request*/) {
  const std::string failure = served_.model.stats().failure;
  return failure.empty() ? HttpResponse{.body = R"({"status":"ok"})"}
                         : openai_error({503, failure, "engine_failed"});
}

HttpResponse Routes::metrics(const HttpRequest& /*request*/) {
  return {.body = metrics_.render(served_.model.stats()),
          .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace ingot::server
