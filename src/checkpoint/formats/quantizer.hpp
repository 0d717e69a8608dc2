#pragma once

#include "checkpoint/weight.hpp"

namespace ingot {

/// A request to quantize, or with `bits` of zero to leave the weights as they are.
struct QuantizeTo {
  int bits = 0;
  int group = 64;
  bool fp8 = false;  // to `kFp8`, and not to affine codes
};

/// `source` in that format, converted as it is read. As in mlx-lm, it stays float if the group does not
/// divide its width. One that is already quantized in another way is refused: rounding twice only loses
/// accuracy. A row's result does not depend on which rows are read with it. `input_gain` is the weight of the
/// norm whose result the matrix multiplies, or null.
WeightPtr quantized(WeightPtr source, QuantizeTo target, WeightPtr input_gain);

}  // namespace ingot
