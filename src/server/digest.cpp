#include "server/digest.hpp"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <array>
#include <new>

namespace ingot::server {

std::string sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) == nullptr)
    throw std::bad_alloc();
  return {digest.begin(), digest.end()};
}

std::string sha256_hex(std::string_view text) {
  std::string digits;
  for (const char byte : sha256(text)) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

}  // namespace ingot::server
