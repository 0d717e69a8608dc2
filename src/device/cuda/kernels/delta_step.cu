// Gated delta for a step of short segments, in one kernel.
#include "device/cuda/kernels/delta_token.cuh"

namespace ingot::cuda {
namespace {

/// A block takes one value head through one segment. Its first three warps convolve the query, the key and
/// the values, and the fourth works out the gates. All that a step does not write is loaded before the
/// previous kernel ends.
template <int KeySize, bool Single>
__global__ void __launch_bounds__(512, Single ? 2 : 1)
    step_kernel(const __grid_constant__ Delta delta, const __grid_constant__ DeltaWork work,
                int32_t* arrivals) {
  using Columns = ColumnPair<KeySize>;
  __shared__ TokenInput<KeySize, 128> token;
  __shared__ __align__(16) float raw[128];
  __shared__ float4 history[kStepTaps - 1][96];
  __shared__ float4 taps[kStepTaps][96];
  const DeltaShape& sizes = delta.sizes;
  const DeltaSegment segment = work.segments[blockIdx.y];
  if (segment.rows == 0) return;
  const int head = blockIdx.x;
  const int sharers = sizes.value_heads / sizes.key_heads;
  const int key_channels = sizes.key_heads * KeySize;
  const int warp = threadIdx.x / 32;
  const int place = 4 * (threadIdx.x % 32);
  const int width = warp < 2 ? KeySize : sizes.value_size;
  const int channel = place % width + (warp < 2 ? warp * key_channels + head / sharers * KeySize
                                                : 2 * key_channels + head * sizes.value_size);
  if (warp < 3) {
#pragma unroll
    for (int tap = 0; tap < kStepTaps; ++tap) {
      taps[tap][threadIdx.x] = quad(delta.convolution + tap * sizes.channels() + channel);
      if (tap > 0)
        history[tap - 1][threadIdx.x] = convolution_input(delta, segment, tap - kStepTaps, channel);
    }
  }
  const auto stored = [&](StateId slot, int i) -> float4& {
    return quad(delta.states + slot * delta.state_floats() +
                (head * sizes.value_size + threadIdx.x / 8 * 2 + i % 2) * KeySize + Columns::channel(i / 2));
  };
  Columns columns;
  if (segment.state_in != kFreshState) {
#pragma unroll
    for (int i = 0; i < 2 * Columns::kQuads; ++i) columns.quads[i % 2][i / 2] = stored(segment.state_in, i);
  }
  // Blocks share the history of their queries and keys, so the last to have read it replaces it.
  const bool is_last = arrives_last(arrivals + blockIdx.y * sizes.key_heads + head / sharers, sharers);
  let_next_start();
  const float rate = -__expf(delta.decay_log[head]);
  const float decay_bias = delta.decay_bias[head];
  if (warp == 3) prefetch(delta.norm.weight + place % width);
  const int own_row = Single ? 0 : min(place / 4, segment.rows - 1);  // a lane looks after each
  const StateId own_slot = Single ? segment.state_out : work.state_after(segment, own_row);
  await_previous();

  // The convolution's input, or for the fourth warp z.
  const int column = head * sizes.value_size + place % width;
  const Bf16* inputs = delta.input + int64_t{segment.first_row} * delta.input_stride +
                       (warp < 3 ? channel : sizes.channels() + column);
  const auto input_at_row = [&](int row) {
    return warp < 4
               ? *reinterpret_cast<const uint2*>(inputs + min(row, segment.rows - 1) * delta.input_stride)
               : uint2{};
  };
  uint2 next = input_at_row(0);
  const auto find_gates = [&] {
    return gates_of(delta, segment.first_row + own_row, head, rate, decay_bias);
  };
  DeltaGates gates = !Single && warp == 3 ? find_gates() : DeltaGates{};
#pragma unroll 1
  for (int row = 0; row < (Single ? 1 : segment.rows); ++row) {
    const StateId slot = Single ? own_slot : __shfl_sync(kWholeWarp, own_slot, row);
    const uint2 own_input = next;
    if (!Single) next = input_at_row(row + 1);
    if (warp < 3) {
      const float4 newest = four_of(own_input);
      float* saved = delta.states + slot * delta.state_floats() + delta.matrix_floats() + channel;
      const bool saves = slot != kFreshState && place < width && (is_last || warp == 2);
      float4 x{};
#pragma unroll
      for (int tap = 0; tap < kStepTaps; ++tap) {
        const float4 input = tap < kStepTaps - 1 ? history[tap][threadIdx.x] : newest;
        x = multiply_add(taps[tap][threadIdx.x], input, x);
        if (tap > 0 && !Single) history[tap - 1][threadIdx.x] = input;
        if (tap > 0 && saves) quad(saved + (tap - 1) * sizes.channels()) = input;
      }
      x = activated<KeySize>(x, channel, key_channels);
      if (place < width) quad((warp == 0 ? token.query : warp == 1 ? token.key : token.values) + place) = x;
    } else if (warp == 3) {
      if (Single) gates = find_gates();
      if (place == 4 * row) token.decay = gates.decay, token.strength = gates.strength;
    }
    __syncthreads();
    const float2 result = columns.advance(token);
    if (threadIdx.x % 8 == 0) reinterpret_cast<float2*>(raw)[threadIdx.x / 8] = result;
    if (slot != kFreshState) {
      // Nothing reads it before the next step, so L2 need not keep it.
#pragma unroll
      for (int i = 0; i < 2 * Columns::kQuads; ++i) __stcs(&stored(slot, i), columns.quads[i % 2][i / 2]);
    }
    __syncthreads();
    if (warp != 3) continue;
    const float4 own = place < width ? quad(raw + place) : float4{};
    const float factor = rsqrtf(lane_sum(dot(own, own)) / static_cast<float>(width) + delta.norm.epsilon);
    if (place >= width) continue;
    *reinterpret_cast<uint2*>(delta.output + int64_t{segment.first_row + row} * delta.output_stride +
                              column) =
        gated(delta, multiply_add(scaled(own, factor), quad(delta.norm.weight + place), {}), own_input);
  }
}

template <int KeySize>
void launch_step(const Queue& queue, const Delta& delta, const DeltaWork& work, int32_t* arrivals) {
  const dim3 grid(delta.sizes.value_heads, work.segment_count);
  const int threads = 4 * delta.sizes.value_size;
  if (work.longest_unchunked == 1)
    return launch<step_kernel<KeySize, true>>(queue, grid, threads, 0, delta, work, arrivals);
  launch<step_kernel<KeySize, false>>(queue, grid, threads, 0, delta, work, arrivals);
}

}  // namespace

void step_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int32_t* arrivals) {
  const int size = delta.sizes.key_size;
  (size == 32   ? launch_step<32>
   : size == 64 ? launch_step<64>
                : launch_step<128>)(queue, delta, work, arrivals);
}

}  // namespace ingot::cuda
