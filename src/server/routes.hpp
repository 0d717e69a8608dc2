#pragma once

#include <cstdint>
#include <ctime>

#include "server/access.hpp"
#include "server/http.hpp"
#include "server/metrics.hpp"
#include "server/openai_request.hpp"
#include "server/served_model.hpp"

namespace ingot::server {

/// The routes that serve one model.
class Routes : public HttpHandler {
 public:
  Routes(ServedModel served, Access access) : served_(std::move(served)), access_(std::move(access)) {}

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse handle(const HttpRequest& request) override;
  HttpResponse refuse(int status, const std::string& message) override;
  void add_headers(const HttpRequest& request, HttpHeaders& headers) override;
  void record(const HttpRequest& request, int status, double seconds) override;

 private:
  struct Route {
    std::string_view method;
    std::string_view path;  // One that ends in a slash stands for all below it.
    HttpResponse (Routes::*serve)(const HttpRequest&);
  };

  static const Route* find_route(std::string_view path);

  HttpResponse chat(const HttpRequest& request);
  HttpResponse complete(const HttpRequest& request);
  HttpResponse list_models(const HttpRequest& request);
  HttpResponse show_model(const HttpRequest& request);
  HttpResponse tokenize(const HttpRequest& request);
  HttpResponse detokenize(const HttpRequest& request);
  HttpResponse health(const HttpRequest& request);
  HttpResponse metrics(const HttpRequest& request);
  HttpResponse start(OpenAiRequest request);

  ServedModel served_;
  Access access_;
  Metrics metrics_;
  int64_t created_ = std::time(nullptr);
};

}  // namespace ingot::server
