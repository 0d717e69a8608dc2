// The chat page. Its files, in `page/`, are built into the binary, and reach the server by its public routes.
#pragma once

#include <span>
#include <string_view>

#include "server/http/http.hpp"

namespace ingot::server {

struct WebFile {
  std::string_view path;  // "/" or "/web/NAME".
  std::string_view type;
  std::string_view etag;
  std::string_view content;
};

/// Defined in the source that `embed.cmake` writes.
std::span<const WebFile> web_files();

/// Null if the page has no file at this path.
const WebFile* find_web_file(std::string_view path);

HttpResponse web_response(const WebFile& file, const HttpRequest& request);

}  // namespace ingot::server
