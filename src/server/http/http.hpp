// The transport: HTTP/1.1 over TCP. It knows nothing of models, and hides Beast and Asio.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ingot/progress.hpp"
#include "server/http/held_bytes.hpp"

namespace ingot::server {

using HttpHeaders = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;
  std::string path;     // Without the query.
  std::string query;    // Without its "?".
  HttpHeaders headers;  // Names in lower case.
  std::string body;
  HeldBytes held;      // Counts the body, and later the response.
  CancelToken cancel;  // Set once its client has left, or the server can wait no longer.

  /// Empty if it is missing.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

class HttpTask;

struct HttpResponse {
  int status = 200;
  std::string body;
  HttpHeaders headers = {{"Content-Type", "application/json"}};
  std::shared_ptr<HttpTask> task;  // If set, the rest of the response comes from it.
  HttpHeaders lasting_headers;     // Sent with this response, or with whichever its task ends in.
  std::string reason;              // Why the request was refused, for the log.
};

/// A response that takes time. It is destroyed as soon as its client is gone.
class HttpTask {
 public:
  virtual ~HttpTask() = default;

  /// Whether the head is sent at once and `advance` makes the body. If not, `result` is the response.
  virtual bool streams() const = 0;
  /// `wake` is to run, on any thread, whenever `advance` may have something to do, and once now.
  virtual void on_ready(const std::function<void()>& wake) = 0;
  /// Runs on the I/O thread and must not wait. Appends what can be sent, and is true when the task is over.
  /// If it appended anything, it is called again once the client has taken that.
  virtual bool advance(std::string& body) = 0;
  /// The server is stopping: the next `advance` must end the task.
  virtual void interrupt() = 0;
  /// Runs on a worker thread. The response may have a task in turn.
  virtual HttpResponse result() = 0;
  /// Whether `result` is long work on the request. It then has threads apart.
  virtual bool is_slow() const { return false; }
  /// A stream has been silent for a while: the next `advance` should append something.
  virtual void keep_alive() {}
  /// For the log: why a stream that is over ended with an error, if it did.
  virtual std::string reason() const { return {}; }
};

/// What the server serves. Any thread may call it.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  /// May answer a request from its head, before the body is read. Must not wait.
  virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
  /// Runs on a worker thread if the request has a body, and must not wait otherwise.
  virtual HttpResponse handle(const HttpRequest& request) = 0;
  /// The response for what the transport itself refuses. `code` may be empty.
  virtual HttpResponse refuse(const HttpRequest& request, int status, const std::string& message,
                              const char* code) = 0;
  /// Adds the headers that every response to this request carries.
  virtual void add_headers(const HttpRequest& request, HttpHeaders& headers) = 0;
  /// A request has ended. The status is 499 if its client left first.
  virtual void record(const HttpRequest& request, int status, double seconds, std::string_view reason) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 for any free one.
  int max_connections = 2048;
  int timeout_seconds = 75;  // For a client that neither sends nor reads. Proxies often idle for 60.
  int shutdown_seconds = 8;  // For running requests to finish. Container runtimes kill after 10.
  size_t max_held_bytes = size_t{1} << 30;  // Of all requests together.
};

class HttpServer {
 public:
  /// `listening` comes once, `serving` then twice a second, and `stopping` once.
  enum class Phase { listening, serving, stopping };

  /// Claims the address, so that a port in use is reported before a model is loaded.
  explicit HttpServer(const HttpOptions& options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;
  /// Whether only this machine can connect.
  bool is_loopback() const;
  /// Replaces `HttpOptions::max_held_bytes`. Only before `run`.
  void limit_held_bytes(size_t bytes);
  /// Serves until SIGINT or SIGTERM, and then until running requests have ended. `watch` must not wait.
  void run(HttpHandler& handler, const std::function<void(Phase)>& watch);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ingot::server
