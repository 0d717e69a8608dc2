// Finds the codes and scales that stand best for rows of floats.
#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/weight.hpp"

namespace ingot {

/// Where results go, each laid out as in `WeightRows`.
struct AffineOutput {
  std::byte* codes;
  std::byte* scales;
  std::byte* offsets;
};

/// Chooses a scale, an offset and codes for each group of the rows in `values`. It seeks the least squared
/// error, weighted by `importance`, which has a number in (0, 1] for each column. False if a value is not
/// finite, or too large to square.
bool fit_affine(std::span<const float> values, std::span<const float> importance, const WeightFormat& format,
                const AffineOutput& out);

/// Rounds rows of `columns` values to `kFp8`. Returns false if a value is not finite, or is huge.
bool fit_fp8(std::span<const float> values, int columns, std::byte* codes, std::byte* scales);

}  // namespace ingot
