// The gated delta mixer, and Mamba.
#pragma once

#include "device/cuda/kernels/rowwise.hpp"
#include "plan/batch.hpp"

namespace ingot::cuda {

/// The columns of S that a block takes. It divides the value size.
constexpr int kDeltaColumns = 32;

constexpr int kDeltaChunkTokens = 32;
constexpr int kStepTaps = 4;  // of the convolution in `step_delta`

/// Of one head and token. In a chunked segment, the decays then become those since the chunk's start and
/// until its end.
struct alignas(16) DeltaGates {
  float decay = 0;
  float strength = 0;
  float log_decay = 0;
  float later_decay = 0;
};

struct Delta {
  DeltaShape sizes;                    // the key size is 32, 64 or 128
  const float* convolution = nullptr;  // [tap][channel]
  const float* convolution_bias = nullptr;
  const float* skip = nullptr;  // set for Mamba
  const float* decay_log = nullptr;
  const float* decay_bias = nullptr;
  Norm norm;
  bool sigmoid_gate = false;  // or else silu
  float* states = nullptr;    // [slot][S as [value head][column][key channel] | [taps - 1][channel]]
  const Bf16* input = nullptr;
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;
  /// [row][convolved channels | `DeltaGates` of each head | S^T q | each head's rows of T and M, in f16]. A
  /// chunked segment has its convolved channels in f16, and only it has T and M: see `delta_chunks.cu`.
  float* scratch = nullptr;
  /// Otherwise even long segments go token by token, in f32: Mamba's state could overflow f16, and chunks
  /// round by where they begin.
  bool may_chunk = false;

  constexpr bool is_mamba() const { return skip != nullptr; }
  constexpr bool chunks(int rows) const { return rows >= kDeltaChunkTokens && may_chunk; }
  constexpr bool fits_one_kernel() const {
    return !is_mamba() && convolution_bias == nullptr && sizes.taps == kStepTaps && sizes.value_size <= 128;
  }
  constexpr int columns() const { return sizes.value_heads * sizes.value_size; }
  constexpr int matrix_floats() const { return columns() * sizes.key_size; }
  constexpr int64_t state_floats() const { return matrix_floats() + (sizes.taps - 1) * sizes.channels(); }
  constexpr int raw_column() const { return sizes.channels() + 4 * sizes.value_heads; }
  constexpr int solved_column() const { return round_up(raw_column() + columns(), 32); }
  constexpr int scratch_stride() const { return solved_column() + sizes.value_heads * kDeltaChunkTokens; }
};

struct alignas(16) DeltaSegment {
  int32_t first_row = 0;
  int32_t rows = 0;  // 0 in an unused entry
  StateId state_in = kFreshState;
  StateId state_out = kFreshState;  // after the last row
};

struct alignas(8) DeltaChunk {
  int32_t first_row = 0;
  int32_t rows = 0;
};

struct DeltaWork {
  const DeltaSegment* segments = nullptr;
  int segment_count = 0;
  const DeltaSegment* row_segments = nullptr;  // the segment of each row
  /// If there are drafts: for each row but a segment's last, the slot for the state after it, or
  /// `kFreshState`.
  const StateId* row_states = nullptr;
  int longest_unchunked = 0;  // of the segments with fewer than `kDeltaChunkTokens` rows
  const DeltaSegment* chunked = nullptr;
  int chunked_count = 0;
  const DeltaChunk* chunks = nullptr;  // of those
  int chunk_count = 0;

  /// The slot for the state after a row of the segment, or `kFreshState` for none.
  constexpr StateId state_after(const DeltaSegment& segment, int row) const {
    if (row == segment.rows - 1) return segment.state_out;
    return row_states != nullptr ? row_states[segment.first_row + row] : kFreshState;
  }
  constexpr bool only_short_segments() const {
    return chunk_count == 0 && longest_unchunked <= 1 + kMostDrafts;
  }
};

void mix_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int rows);

/// The same in one kernel, where there are `only_short_segments` and the layer `fits_one_kernel`. `arrivals`
/// is [segment][key head], and zero between launches.
void step_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int32_t* arrivals);

/// The part of `mix_delta` that runs the recurrence of the chunked segments.
void recur_in_chunks(const Queue& queue, const Delta& delta, const DeltaWork& work);

}  // namespace ingot::cuda
