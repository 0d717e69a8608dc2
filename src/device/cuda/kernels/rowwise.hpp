// Kernels that treat each row by itself.
#pragma once

#include "device/cuda/kernels/matrix.hpp"

namespace ingot::cuda {

struct Norm {
  const float* weight = nullptr;  // null for no norm
  int width = 0;                  // without padding
  float epsilon = 0;
};

/// Rows in f32 or in bf16. At most one is set.
struct Operand {
  const float* wide = nullptr;
  const Bf16* narrow = nullptr;
};

/// What becomes of each row `x` that a kernel has computed. Any pointer may be null.
struct RowOutput {
  const float* bias = nullptr;      // x += bias
  const float* residual = nullptr;  // x += its row of this
  float* wide = nullptr;            // receives x
  Norm norm;                        // x = norm(x)
  Bf16* narrow = nullptr;           // receives x
};

/// Passes rows of `input` to `output`: the first `rows`, or those that `chosen` lists.
void finish_rows(const Queue& queue, Operand input, const int32_t* chosen, int rows, int stride,
                 const RowOutput& output);

/// `input` is [rows, 2 * stride], with gate and up values alternating in runs of eight, as in `bias`.
void gate_rows(const Queue& queue, const Bf16* input, const float* bias, int rows, int stride, Bf16* out);

}  // namespace ingot::cuda
