#pragma once

#include "device/cuda/kernels/streams.hpp"

namespace ingot::cuda {

/// For a few rows, two kernels that stand for the next `kSteps` steps: a `StreamsWrite` with its norm, a
/// matmul down to a few values, their silu, a matmul up to the gates, and a `StreamsRead`.
struct StreamsMix {
  static constexpr int kSteps = 5;
  static constexpr int kMostRows = 8;

  StreamsWrite write;
  Matrix down;
  Bf16* low = nullptr;  // its results
  int rank = 0;         // so many of those go on
  Matrix up;
  Bf16* output = nullptr;
  float* partials = nullptr;  // [rows][stream][down.rows]
};

/// Whether the kernels take its sizes.
bool fits(const Queue& queue, const StreamsMix& mix);

void mix_streams(const Queue& queue, const StreamsMix& mix, int rows);

}  // namespace ingot::cuda
