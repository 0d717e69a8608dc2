#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/http.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {

/// Who may use the server.
struct Access {
  std::vector<std::string> api_keys;  // Any of them will do. Empty if none is needed.
  std::vector<std::string> origins;   // The web pages that may call it: origins, "SCHEME://*" or "*".
  std::vector<std::string> hosts;     // Its public names, in lower case.
  bool checks_host = true;            // Or else it answers to any name.

  /// A browser lets any page send requests to any address, and a page whose name is rebound to this machine
  /// may read the answers. The first shows in `Origin`, and the second in `Host`.
  std::optional<ApiError> refuse_foreign(const HttpRequest& request) const;
  bool is_authorized(const HttpRequest& request) const;
  /// Whether the request is from a page that may read the response, and so send a preflight.
  bool shares_with(const HttpRequest& request) const;
  void add_cors_headers(const HttpRequest& request, HttpHeaders& headers) const;
};

/// The key in `Authorization: Bearer KEY`, or empty.
std::string_view bearer_token(const HttpRequest& request);

/// Of "HOST" or "HOST:PORT": in lower case, and without a last dot. Empty if it is no name or address.
std::string host_name(std::string_view authority);

}  // namespace ingot::server
