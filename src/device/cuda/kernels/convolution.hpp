#pragma once

#include "device/cuda/kernels/delta.hpp"

namespace ingot::cuda {

/// See `op::GatedConvolution`, or unless it is `gated`, `op::DilatedConvolution`.
struct ShortConvolution {
  bool gated = false;
  int channels = 0;  // a multiple of 4
  int taps = 0;
  int dilation = 1;
  const float* weights = nullptr;  // [tap][channel]
  const float* bias = nullptr;
  float* states = nullptr;  // [slot][(taps - 1) * dilation][channel]
  const Bf16* input = nullptr;
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;
};

void convolve(const Queue& queue, const ShortConvolution& convolution, const DeltaWork& work, int rows);

}  // namespace ingot::cuda
