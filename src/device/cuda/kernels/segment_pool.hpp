#pragma once

#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {

/// See `Gathering`.
struct SegmentPool {
  Gathering gathering = Gathering::mean;
  Operand input;
  int stride = 0;
  float* output = nullptr;
};

/// `rows` has each readout's row in the step, and `offsets` that in its segment.
void pool_segments(const Queue& queue, const SegmentPool& pool, const int32_t* rows, const int32_t* offsets,
                   int readouts);

}  // namespace ingot::cuda
