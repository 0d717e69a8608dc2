// Views that give a weight a larger format, for a device that does not run its own.
#pragma once

#include "checkpoint/weight.hpp"

namespace ingot {

/// Rounded to 8-bit codes in groups of 32, which moves the values by about 0.5%. It is quick, and fits
/// nothing. They become bf16 if 32 does not divide their width.
WeightPtr in_8_bits(WeightPtr source);

/// One of `kGgufFormats` becomes affine in groups of 32: with the same codes if they are centred in such
/// groups, and otherwise `in_8_bits`. Any other format stays.
WeightPtr widened(WeightPtr source);
WeightFormat widened(const WeightFormat& format);

}  // namespace ingot
