#pragma once

#include <cstddef>
#include <span>

namespace ingot {

/// Rounds rows of `columns` values to `kFp8`. Returns false if a value is not finite, or is huge.
bool fit_fp8(std::span<const float> values, int columns, std::byte* codes, std::byte* scales);

}  // namespace ingot
