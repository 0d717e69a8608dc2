#pragma once

#include <array>
#include <cstdint>

#include "plan/picture.hpp"

namespace ingot {

/// SHA-256 of its size and pixels.
std::array<uint32_t, 8> digest_of(const Picture& picture);

}  // namespace ingot
