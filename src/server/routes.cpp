#include "server/routes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/encodings.hpp"
#include "base/json.hpp"
#include "ingot/error.hpp"
#include "server/anthropic/reply.hpp"
#include "server/http/log.hpp"
#include "server/models/tasks.hpp"
#include "server/ollama/models.hpp"
#include "server/ollama/reply.hpp"
#include "server/openai/reply.hpp"
#include "server/request/common_fields.hpp"
#include "server/responses/reply.hpp"
#include "server/web/web.hpp"

namespace ingot::server {
namespace {

/// The log holds no prompts, and a chat template may quote one in an error.
std::string_view without_template_words(std::string_view reason) {
  const bool is_templates =
      reason.starts_with("the chat template refuses") || reason.starts_with("chat template, line");
  return is_templates ? reason.substr(0, reason.find(':')) : reason;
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

Routes::Routes(std::unique_ptr<ModelPool> models, Access access, ImagePolicy images,
               std::chrono::seconds timeout, size_t store_bytes)
    : models_(std::move(models)),
      access_(std::move(access)),
      shared_{SlowWork(within(timeout, std::move(images))), timeout, UnreadFields(),
              ResponseStore(store_bytes)} {}

Routes::Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout,
               size_t store_bytes)
    : Routes(std::make_unique<ModelPool>(std::move(served)), std::move(access), std::move(images), timeout,
             store_bytes) {}

std::span<const Routes::Route> Routes::api_routes() {
  static constexpr auto routes = std::to_array<Route>({
      {"POST", "/v1/chat/completions", &ModelRoutes::chat},
      {"POST", "/v1/completions", &ModelRoutes::complete},
      {"POST", "/v1/responses", &ModelRoutes::responses},
      {"POST", "/v1/messages", &ModelRoutes::messages},
      {"POST", "/v1/messages/count_tokens", &ModelRoutes::count_tokens},
      {"POST", "/v1/embeddings", &ModelRoutes::embeddings},
      {"POST", "/v1/rerank", &ModelRoutes::rerank},
      {"POST", "/v2/rerank", &ModelRoutes::rerank},
      {"POST", "/rerank", &ModelRoutes::rerank},
      {"POST", "/v1/chat/completions/render", &ModelRoutes::render_chat},
      {"POST", "/v1/completions/render", &ModelRoutes::render_completion},
      {"POST", "/v1/responses/render", &ModelRoutes::render_response_input},
      {"GET", "/v1/responses/resp_*", &Routes::show_response},
      {"DELETE", "/v1/responses/resp_*", &Routes::delete_response},
      {"GET", "/v1/models", &Routes::list_models},
      {"GET", "/v1/models/**", &Routes::show_model},
      {"GET", "/v1", &Routes::list_routes},
      {"POST", "/tokenize", &ModelRoutes::tokenize},
      {"POST", "/detokenize", &ModelRoutes::detokenize},
      {"POST", "/infill", &ModelRoutes::infill},
      {"POST", "/api/chat", &ModelRoutes::api_chat},
      {"POST", "/api/generate", &ModelRoutes::api_generate},
      {"POST", "/api/embed", &ModelRoutes::api_embed},
      {"POST", "/api/embeddings", &ModelRoutes::api_embeddings},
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

HttpResponse Routes::handle(const HttpRequest& request) {
  return answer({.request = request}, [&](Call& call) {
    // `screen` has refused a method that the path does not take.
    const std::vector<Route> routes = find_routes(request.path);
    const auto route = std::ranges::find(routes, method_of(request), &Route::method);
    const auto& serve = (route == routes.end() ? routes.at(0) : *route).serve;
    if (const OfModel* of_model = std::get_if<OfModel>(&serve)) return with_model(call, *of_model);
    return (this->*std::get<OfServer>(serve))(call);
  });
}

HttpResponse Routes::with_model(Call& call, OfModel serve) {
  const ModelPool::Choice choice =
      models_->find(models_->has_one_name() ? "" : call.open_body()["model"].string_or(""));
  const std::shared_ptr<ModelPool::Ticket> ticket = models_->ask_for(choice.index);
  const auto run = [this, ticket, adapter = choice.adapter, serve](Call& own) {
    const auto routes = std::make_shared<ModelRoutes>(ticket, adapter, shared_);
    return holding(routes, (*routes.*serve)(own));
  };
  if (ticket->is_settled()) return run(call);
  const size_t waiting_bytes = overhead_bytes(call.open_body().tree());
  hold(call.request, waiting_bytes);
  const HttpRequest& given = call.request;
  const HttpRequest head{given.method, given.path, given.query, given.headers, "", given.held, given.cancel};
  auto work = [head, body = std::move(call.body), caller = call.caller, run, waiting_bytes]() mutable {
    head.held.remove(waiting_bytes);
    return answer({.request = head, .body = std::move(body), .caller = caller}, run);
  };
  return once_settled(ticket, given.body.size() >= HeldBytes::large, std::move(work),
                      error_shape(given)(shutdown_error()));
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

HttpResponse Routes::show_response(Call& call) {
  const std::string query = "&" + call.request.query + "&";
  if (query.find("&stream=") != std::string::npos && query.find("&stream=false&") == std::string::npos) {
    throw Refusal({400, "'stream' is not supported here: a stored response is given only whole",
                   "unsupported_parameter", "stream"});
  }
  const std::string id = response_id(call.request);
  const auto stored = shared_.store.find(credential_of(call.request), id);
  if (!stored) return no_such_response(id);
  hold(call.request, stored->json.size());
  return {.body = stored->json};
}

HttpResponse Routes::delete_response(Call& call) {
  const std::string id = response_id(call.request);
  return shared_.store.remove(credential_of(call.request), id) ? deleted_response(id) : no_such_response(id);
}

HttpResponse Routes::list_models(Call& call) {
  return (speaks_anthropic(call.request) ? anthropic_models : openai_models)(models_->list(),
                                                                             /*as_list=*/true);
}

HttpResponse Routes::show_model(Call& call) {
  const std::string name = percent_decode(call.request.path.substr(std::string_view("/v1/models/").size()));
  const ListedModel model = models_->describe(models_->find(name));
  if (models_->has_one_name() && name != model.name)
    throw Refusal(
        {404, fmt::format("the model here is '{}', not '{}'", model.name, name), "model_not_found"});
  return (speaks_anthropic(call.request) ? anthropic_models : openai_models)({&model, 1}, /*as_list=*/false);
}

HttpResponse Routes::api_tags(Call& /*call*/) {
  return ollama_tags(models_->list());
}

HttpResponse Routes::api_show(Call& call) {
  const ModelPool::Choice choice = models_->find(read_shown_name(call.open_body()));
  call.headers = shared_.unread.review(call.open_body());
  return ollama_show(models_->describe(choice));
}

HttpResponse Routes::api_ps(Call& /*call*/) {
  return ollama_ps(models_->list());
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
  const std::string failure = models_->failure();
  return failure.empty() ? HttpResponse{.body = R"({"status":"ok"})"}
                         : openai_error({503, failure, "engine_failed"});
}

HttpResponse Routes::metrics(Call& /*call*/) {
  return {.body = metrics_.render(models_->figures()),
          .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace ingot::server
