#include "server/web/web.hpp"

#include <algorithm>

namespace ingot::server {
namespace {

/// The page shows a model's words as text. Should it ever fail to, they still cannot run or fetch anything.
/// Trusted Types forbid it to parse any string as HTML, but for the one policy in `markdown.js`.
constexpr const char* content_security_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types entity";

}  // namespace

const WebFile* find_web_file(std::string_view path) {
  const std::span<const WebFile> files = web_files();
  const auto found = std::ranges::find(files, path, &WebFile::path);
  return found == files.end() ? nullptr : &*found;
}

HttpResponse web_response(const WebFile& file, const HttpRequest& request) {
  HttpResponse response;
  response.headers = {
      {"Content-Type", std::string(file.type)},
      {"Content-Security-Policy", content_security_policy},
      {"Cache-Control", "no-cache"},  // The browser asks each time, so it never mixes two releases.
      {"ETag", std::string(file.etag)},
      {"Cross-Origin-Opener-Policy", "same-origin"},
      {"Referrer-Policy", "same-origin"},
      {"X-Content-Type-Options", "nosniff"},
      {"X-DNS-Prefetch-Control", "off"},  // Or it would look up the host of every link.
  };
  if (request.header("if-none-match").find(file.etag) == std::string_view::npos) {
    response.body = file.content;
  } else {
    response.status = 304;
  }
  return response;
}

}  // namespace ingot::server
