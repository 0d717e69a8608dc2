#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <functional>

#include "server/access.hpp"
#include "server/http.hpp"
#include "server/metrics.hpp"
#include "server/openai_request.hpp"
#include "server/served_model.hpp"
#include "server/slow_work.hpp"

namespace ingot::server {

/// The routes that serve one model.
class Routes : public HttpHandler {
 public:
  /// Neither a host of images nor the reader of a stream gets longer than `timeout`.
  Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout);

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse handle(const HttpRequest& request) override;
  HttpResponse refuse(const HttpRequest& request, int status, const std::string& message) override;
  void add_headers(const HttpRequest& request, HttpHeaders& headers) override;
  void record(const HttpRequest& request, int status, double seconds, std::string_view reason) override;

 private:
  struct Route {
    std::string_view method;
    std::string_view path;  // One that ends in a slash stands for all below it.
    HttpResponse (Routes::*serve)(const HttpRequest&);
  };

  static const Route* find_route(std::string_view path);

  HttpResponse chat(const HttpRequest& request);
  HttpResponse complete(const HttpRequest& request);
  HttpResponse messages(const HttpRequest& request);
  HttpResponse count_tokens(const HttpRequest& request);
  HttpResponse responses(const HttpRequest& request);
  HttpResponse render_chat(const HttpRequest& request);
  HttpResponse render_completion(const HttpRequest& request);
  HttpResponse render_response_input(const HttpRequest& request);
  HttpResponse list_models(const HttpRequest& request);
  HttpResponse show_model(const HttpRequest& request);
  HttpResponse tokenize(const HttpRequest& request);
  HttpResponse detokenize(const HttpRequest& request);
  HttpResponse health(const HttpRequest& request);
  HttpResponse metrics(const HttpRequest& request);

  /// Makes the chat and calls `use`: at once, or as slow work if the chat has images or `options` need a
  /// grammar.
  HttpResponse with_chat(const HttpRequest& request, ChatInput input, const GenerateOptions& options,
                         std::function<HttpResponse(const Chat&)> use);
  HttpResponse start(OpenAiRequest request);
  HttpResponse start(const CompletionRequest& request, const MakeWriter& make_writer);
  HttpResponse render(const HttpRequest& request, ChatInput input);
  HttpResponse describe_model(const HttpRequest& request, bool as_list) const;

  ServedModel served_;
  Access access_;
  SlowWork slow_work_;
  std::chrono::seconds timeout_;
  Metrics metrics_;
  int64_t created_ = std::time(nullptr);
};

}  // namespace ingot::server
