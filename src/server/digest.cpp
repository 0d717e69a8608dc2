#include "server/digest.hpp"

#include <fmt/core.h>

#include "base/sha256.hpp"

namespace ingot::server {

std::string sha256(std::string_view text) {
  const Sha256 digest = sha256_of({std::as_bytes(std::span(text))});
  return {reinterpret_cast<const char*>(digest.data()), sizeof digest};
}

std::string sha256_hex(std::string_view text) {
  std::string digits;
  for (const char byte : sha256(text)) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

}  // namespace ingot::server
