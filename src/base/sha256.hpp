#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace ingot {

using Sha256 = std::array<uint32_t, 8>;

/// Of the parts, one after another.
Sha256 sha256_of(std::initializer_list<std::span<const std::byte>> parts);

}  // namespace ingot
