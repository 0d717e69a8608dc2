#include "image/digest.hpp"

#include <span>

#include "base/sha256.hpp"

namespace ingot {

std::array<uint32_t, 8> digest_of(const Picture& picture) {
  const std::array size{picture.width, picture.height};
  return sha256_of({std::as_bytes(std::span(size)), std::as_bytes(std::span(picture.pixels))});
}

std::array<uint32_t, 8> digest_of(std::string_view bytes) {
  return sha256_of({std::as_bytes(std::span(bytes))});
}

}  // namespace ingot
