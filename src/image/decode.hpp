// From the bytes of an image file to upright RGB pixels.
#pragma once

#include <cstdint>
#include <string_view>

#include "image/sizes.hpp"
#include "plan/picture.hpp"

namespace ingot {

constexpr int64_t kMostImageBytes = int64_t{256} << 20;
constexpr int64_t kMostImagePixels = int64_t{1} << 27;
constexpr int kMostImageSide = 65535;

/// The size that `decode_image` gives, from the header alone. Refuses other formats, by name if it knows
/// them, and files past the limits.
Size measure_image(std::string_view bytes);

/// Turned as its orientation tag says. What is transparent is laid on white, and colour
/// profiles are not applied. Refuses a file that is cut short or corrupt.
Picture decode_image(std::string_view bytes);

}  // namespace ingot
