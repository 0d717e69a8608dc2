#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "plan/picture.hpp"

namespace ingot {

/// SHA-256 of its size and pixels.
std::array<uint32_t, 8> digest_of(const Picture& picture);
/// SHA-256.
std::array<uint32_t, 8> digest_of(std::string_view bytes);

}  // namespace ingot
