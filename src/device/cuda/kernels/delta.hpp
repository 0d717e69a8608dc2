// The gated delta mixer.
#pragma once

#include "device/cuda/kernels/rowwise.hpp"
#include "plan/batch.hpp"

namespace ingot::cuda {

/// The columns of S that a block takes. It divides the value size.
constexpr int kDeltaColumns = 32;

struct Delta {
  DeltaState sizes;                    // the key size is 32, 64 or 128
  const float* convolution = nullptr;  // [tap][channel]
  const float* decay_log = nullptr;
  const float* decay_bias = nullptr;
  Norm norm;
  float* states = nullptr;  // [slot][S as [value head][column][key channel] | [taps - 1][channel]]
  const Bf16* input = nullptr;
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;
  float* scratch = nullptr;  // [row][convolved channels | decay, strength and padding of each head | S^T q]

  constexpr int columns() const { return sizes.value_heads * sizes.value_size; }
  constexpr int matrix_floats() const { return columns() * sizes.key_size; }
  constexpr int64_t state_floats() const { return matrix_floats() + (sizes.taps - 1) * sizes.channels(); }
  constexpr int raw_column() const { return sizes.channels() + 4 * sizes.value_heads; }
  constexpr int scratch_stride() const { return round_up(raw_column() + columns(), 32); }
};

struct alignas(16) DeltaSegment {
  int32_t first_row = 0;
  int32_t rows = 0;  // 0 in an unused entry
  StateId state_in = kFreshState;
  StateId state_out = kFreshState;
};

struct DeltaWork {
  const DeltaSegment* segments = nullptr;
  int segment_count = 0;
  const DeltaSegment* row_segments = nullptr;  // the segment of each row
};

void mix_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int rows);

}  // namespace ingot::cuda
