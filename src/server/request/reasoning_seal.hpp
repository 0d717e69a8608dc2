#pragma once

#include <string>
#include <string_view>

namespace ingot::server {

/// Reasoning as the opaque string that clients hand back, in `signature` or `encrypted_content`. It is
/// encoded, not encrypted: the server keeps no secret from its clients.
std::string seal_reasoning(std::string_view text);
/// Empty if another server made it.
std::string unseal_reasoning(std::string_view sealed);

}  // namespace ingot::server
