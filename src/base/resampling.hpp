#pragma once

#include <cstdint>

namespace ingot {

/// The filters with which images are resized, as Pillow and transformers' processors number them.
enum class Resampling : uint8_t { lanczos = 1, bilinear = 2, bicubic = 3 };

}  // namespace ingot
