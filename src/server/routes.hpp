#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <variant>

#include "server/access.hpp"
#include "server/http/http.hpp"
#include "server/metrics.hpp"
#include "server/model_routes.hpp"

namespace ingot::server {

/// Checks each request, and hands it to its model or answers it for the server.
class Routes : public HttpHandler {
 public:
  /// Neither a host of images nor the reader of a stream gets longer than `timeout`.
  Routes(std::unique_ptr<ModelPool> models, Access access, ImagePolicy images, std::chrono::seconds timeout,
         size_t store_bytes = ResponseStore::default_bytes);
  Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout,
         size_t store_bytes = ResponseStore::default_bytes);

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse handle(const HttpRequest& request) override;
  HttpResponse refuse(const HttpRequest& request, int status, const std::string& message,
                      const char* code) override;
  void add_headers(const HttpRequest& request, HttpHeaders& headers) override;
  void record(const HttpRequest& request, int status, double seconds, std::string_view reason) override;

 private:
  using OfModel = HttpResponse (ModelRoutes::*)(Call&);
  using OfServer = HttpResponse (Routes::*)(Call&);

  struct Route {
    std::string_view method;
    std::string_view path;  // A last "*" stands for a name, and "**" for any path.
    std::variant<OfModel, OfServer> serve;
  };

  /// All but the files of the chat page.
  static std::span<const Route> api_routes();
  /// Those of this path, one for each method.
  static std::vector<Route> find_routes(std::string_view path);
  /// Serves a call once the model that it names is loaded.
  HttpResponse with_model(Call& call, OfModel serve);

  HttpResponse show_response(Call& call);
  HttpResponse delete_response(Call& call);
  HttpResponse list_models(Call& call);
  HttpResponse show_model(Call& call);
  HttpResponse api_tags(Call& call);
  HttpResponse api_show(Call& call);
  HttpResponse api_ps(Call& call);
  HttpResponse api_version(Call& call);
  HttpResponse list_routes(Call& call);
  HttpResponse web_file(Call& call);
  HttpResponse health(Call& call);
  HttpResponse metrics(Call& call);

  std::unique_ptr<ModelPool> models_;
  Access access_;
  SharedByRoutes shared_;
  Metrics metrics_;
};

}  // namespace ingot::server
