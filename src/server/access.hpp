#pragma once

#include <string>
#include <vector>

#include "server/http.hpp"

namespace ingot::server {

/// Who may use the server.
struct Access {
  std::string api_key;               // Empty if none is needed.
  std::vector<std::string> origins;  // The web pages that may call it, or "*" for all.

  bool is_authorized(const HttpRequest& request) const;
  void add_cors_headers(const HttpRequest& request, HttpHeaders& headers) const;
};

}  // namespace ingot::server
