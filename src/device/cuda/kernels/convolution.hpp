#pragma once

#include "device/cuda/kernels/delta.hpp"

namespace ingot::cuda {

/// See `op::GatedConvolution`.
struct GatedConvolution {
  int channels = 0;  // a multiple of 4
  int taps = 0;
  const float* weights = nullptr;  // [tap][channel]
  const float* bias = nullptr;
  float* states = nullptr;  // [slot][taps - 1][channel]
  const Bf16* input = nullptr;
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;
};

void convolve_gated(const Queue& queue, const GatedConvolution& convolution, const DeltaWork& work, int rows);

}  // namespace ingot::cuda
