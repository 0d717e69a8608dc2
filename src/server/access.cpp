#include "server/access.hpp"

#include <strings.h>

#include <algorithm>

namespace ingot::server {
namespace {

/// Takes a time that depends on the length of `given` alone.
bool matches_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

bool Access::is_authorized(const HttpRequest& request) const {
  if (api_key.empty() || matches_secret(request.header("x-api-key"), api_key)) return true;
  const std::string_view header = request.header("authorization");
  const std::string scheme(header.substr(0, header.find(' ') + 1));
  return strcasecmp(scheme.c_str(), "Bearer ") == 0 && matches_secret(header.substr(scheme.size()), api_key);
}

void Access::add_cors_headers(const HttpRequest& request, HttpHeaders& headers) const {
  if (origins.empty()) return;
  headers["Vary"] = "Origin";
  const auto allowed = std::find_if(origins.begin(), origins.end(), [&](const std::string& origin) {
    return origin == "*" || origin == request.header("origin");
  });
  if (allowed == origins.end()) return;
  headers["Access-Control-Allow-Origin"] = *allowed;
  if (request.method != "OPTIONS") return;
  headers["Access-Control-Allow-Methods"] = "GET, POST";
  // The parser has refused any line break in it.
  headers["Access-Control-Allow-Headers"] = request.header("access-control-request-headers");
  headers["Access-Control-Max-Age"] = "600";
}

}  // namespace ingot::server
