#pragma once

#include <string>
#include <string_view>

namespace ingot::server {

/// Its 32 bytes.
std::string sha256(std::string_view text);
/// The same as 64 hexadecimal digits.
std::string sha256_hex(std::string_view text);

}  // namespace ingot::server
