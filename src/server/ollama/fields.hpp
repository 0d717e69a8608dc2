// What Ollama's routes that generate have in common with those that embed.
#pragma once

#include <string_view>

#include "server/request/body.hpp"

namespace ingot::server {

/// `options.num_ctx`, or 0 if the request leaves the choice to the server.
int read_num_ctx(const JsonField& body);

/// Refuses the field `given`, which is what the sister `route` calls this route's `wanted`.
void refuse_in_place_of(const JsonField& body, std::string_view given, std::string_view wanted,
                        std::string_view route);

}  // namespace ingot::server
