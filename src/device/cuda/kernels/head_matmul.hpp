#pragma once

#include "device/cuda/kernels/attention_ordered.hpp"

namespace ingot::cuda {

/// See `op::HeadLinear`. `passed`, `inputs` and `outputs` are of one head, and multiples of 8.
struct HeadMatmul {
  Matrix matrix;  // each head's rows padded
  int heads = 0;
  int passed = 0;
  int inputs = 0;
  int outputs = 0;
  const Bf16* input = nullptr;
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;
  bool may_merge = false;  // it is the only reader of the step before, which is attention over a latent
};

void multiply_heads(const Queue& queue, const HeadMatmul& matmul, int rows);

/// For one row whose attention has left its splits unmerged.
void multiply_split_heads(const Queue& queue, const HeadMatmul& matmul, const OrderedWork& work);

}  // namespace ingot::cuda
