#pragma once

#include <string>

#include "server/http/http.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// Who is asking, as SHA-256 digests, so that no key outlives its request.
struct Caller {
  std::string credential;  // What the request presents, whether or not the server checks it.
  std::string scope;       // That, the end user and `cache_salt`. Only equal scopes share anything.
};

std::string credential_of(const HttpRequest& request);
Caller identify_caller(const HttpRequest& request, const JsonField& body);

}  // namespace ingot::server
