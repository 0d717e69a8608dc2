#include "server/routes.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "server/log.hpp"
#include "server/openai_reply.hpp"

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

}  // namespace

const Routes::Route* Routes::find_route(std::string_view path) {
  static constexpr auto routes = std::to_array<Route>({
      {"POST", "/v1/chat/completions", &Routes::chat},
      {"POST", "/v1/completions", &Routes::complete},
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
    return error_response(
        {401, "the API key is missing or wrong: send 'Authorization: Bearer KEY'", "invalid_api_key"});
  }
  const Route* route = find_route(request.path);
  if (route == nullptr)
    return error_response({404, fmt::format("there is no route {}", request.path), "not_found"});
  if (route->method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
  HttpResponse response =
      error_response({405, fmt::format("{} takes {}", request.path, route->method), "method_not_allowed"});
  response.headers["Allow"] = route->method;
  return response;
}

HttpResponse Routes::handle(const HttpRequest& request) {
  try {
    return (this->*find_route(request.path)->serve)(request);
  } catch (const std::exception& exception) {
    const ApiError error = describe(exception);
    if (error.status >= 500) log_warning("a request failed: " + error.message);
    return error_response(error);
  }
}

HttpResponse Routes::refuse(int status, const std::string& message) {
  return error_response({status, message});
}

void Routes::add_headers(const HttpRequest& request, HttpHeaders& headers) {
  access_.add_cors_headers(request, headers);
}

void Routes::record(const HttpRequest& request, int status, double seconds) {
  if (status == 200 && (request.path == "/health" || request.path == "/metrics")) return;
  metrics_.count_response(status);
  log_info(fmt::format("{} {:.0f} ms {} {}", status, seconds * 1000, request.method, request.path));
}

HttpResponse Routes::chat(const HttpRequest& request) {
  return start(read_chat_request(request.body, served_.model));
}

HttpResponse Routes::complete(const HttpRequest& request) {
  return start(read_completion_request(request.body, served_));
}

HttpResponse Routes::start(OpenAiRequest request) {
  auto writer = make_openai_writer(served_, std::move(request.style), request.completion);
  return start_completion(served_.model, request.completion, std::move(writer), metrics_);
}

HttpResponse Routes::list_models(const HttpRequest& /*request*/) {
  return model_response(served_, created_, /*as_list=*/true);
}

HttpResponse Routes::show_model(const HttpRequest& request) {
  const std::string name = percent_decoded(std::string_view(request.path).substr(model_path.size()));
  if (name == served_.name) return model_response(served_, created_, /*as_list=*/false);
  return error_response(
      {404, fmt::format("the model here is '{}', not '{}'", served_.name, name), "model_not_found"});
}

HttpResponse Routes::tokenize(const HttpRequest& request) {
  return tokenize_response(served_, read_tokenize_request(request.body, served_.model));
}

HttpResponse Routes::detokenize(const HttpRequest& request) {
  return detokenize_response(
      served_.model.tokenizer().decode(read_detokenize_request(request.body, served_.model)));
}

HttpResponse Routes::health(const HttpRequest& /*request*/) {
  const std::string failure = served_.model.stats().failure;
  return failure.empty() ? HttpResponse{.body = R"({"status":"ok"})"}
                         : error_response({503, failure, "engine_failed"});
}

HttpResponse Routes::metrics(const HttpRequest& /*request*/) {
  return {.body = metrics_.render(served_.model.stats()),
          .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace ingot::server
