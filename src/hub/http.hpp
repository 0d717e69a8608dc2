#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ingot/error.hpp"
#include "ingot/hub.hpp"

namespace ingot {

/// A failure that may pass if the request is sent again.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::optional<std::chrono::seconds> wait = {})
      : Error(ErrorCode::network, message), wait_(wait) {}

  /// How long the server asked to be left alone, if it did.
  std::optional<std::chrono::seconds> wait() const { return wait_; }

 private:
  std::optional<std::chrono::seconds> wait_;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name

  /// Empty if absent.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string path;    // from the endpoint, escaped
  int64_t offset = 0;  // the first byte wanted
  int64_t bytes = 0;   // how many are wanted; 0 for all the rest
  /// Receives the body of a successful response, piece by piece. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  /// Sees each redirect, and says whether to follow it. Without it, all are followed.
  std::function<bool(const HttpResponse&)> on_redirect;
};

/// Sends requests to one endpoint, one at a time, over connections that it keeps.
class HttpClient {
 public:
  HttpClient(HubOptions options, CancelToken cancel);

  /// The endpoint's scheme, host and port, without any password.
  const std::string& origin() const { return origin_; }
  bool has_token() const { return !options_.token.empty(); }

  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse exchange(const std::string& url, const HttpRequest& request);

  HubOptions options_;
  CancelToken cancel_;
  std::string origin_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool answered_ = false;
};

/// Without white space at either end.
std::string trimmed(std::string_view text);

}  // namespace ingot
