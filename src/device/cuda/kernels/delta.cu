// Three kernels serve prefill and decode alike. The first and the last work on all rows at once. The middle
// one runs the recurrence: the columns of S do not depend on each other, so a few lanes keep each in their
// registers for the whole segment, while the tokens stream past through shared memory. Long segments leave
// the recurrence to `delta_chunks.cu`, and steps of single rows take one kernel in place of the three.
#include "device/cuda/kernels/delta.hpp"
#include "device/cuda/kernels/f16.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kChunkTokens = 16;

__device__ float dot(float4 a, float4 b) {
  return (a.x * b.x + a.y * b.y) + (a.z * b.z + a.w * b.w);
}

__device__ float4 scaled(float4 a, float factor) {
  return {a.x * factor, a.y * factor, a.z * factor, a.w * factor};
}

__device__ float4 multiply_add(float4 a, float4 b, float4 c) {
  return {a.x * b.x + c.x, a.y * b.y + c.y, a.z * b.z + c.z, a.w * b.w + c.w};
}

__device__ float4& quad(float* values) {
  return *reinterpret_cast<float4*>(values);
}

__device__ float4 quad(const float* values) {
  return *reinterpret_cast<const float4*>(values);
}

__device__ float input_at(const Delta& delta, int64_t row, int column) {
  return split_pair(delta.input[row * delta.input_stride + column]).x;
}

/// Four channels of what the convolution reads at `offset` in a segment, which before its start is in the
/// state.
__device__ float4 convolution_input(const Delta& delta, const DeltaSegment& segment, int offset,
                                    int channel) {
  if (offset >= 0) {
    const uint2 pairs = *reinterpret_cast<const uint2*>(
        delta.input + int64_t{segment.first_row + offset} * delta.input_stride + channel);
    const float2 first = split_pair(pairs.x);
    const float2 second = split_pair(pairs.y);
    return {first.x, first.y, second.x, second.y};
  }
  if (segment.state_in == kFreshState) return {};
  return quad(delta.states + (segment.state_in + 1) * delta.state_floats() + offset * delta.sizes.channels() +
              channel);
}

/// Keeps the segment's last inputs. Going from the oldest makes it safe in place.
__device__ void save_inputs(const Delta& delta, const DeltaSegment& segment, int channel) {
  float* end = delta.states + (segment.state_out + 1) * delta.state_floats() + channel;
  for (int offset = 1 - delta.sizes.taps; offset < 0; ++offset)
    quad(end + offset * delta.sizes.channels()) =
        convolution_input(delta, segment, segment.rows + offset, channel);
}

/// Follows the convolution, in whole warps.
template <int KeySize>
__device__ float4 activated(float4 x, int channel, int key_channels) {
  x = {x.x * sigmoid(x.x), x.y * sigmoid(x.y), x.z * sigmoid(x.z), x.w * sigmoid(x.w)};
  const float squares = lane_sum<KeySize / 4>(dot(x, x)) + 1e-6F;
  return channel < 2 * key_channels ? scaled(x, rsqrtf(channel < key_channels ? squares * KeySize : squares))
                                    : x;
}

/// `rate` is minus the exponential of the head's `decay_log`.
__device__ DeltaGates gates_of(const Delta& delta, int row, int head, float rate, float decay_bias) {
  const int b = delta.sizes.channels() + delta.columns() + head;
  const float time = input_at(delta, row, b + delta.sizes.value_heads) + decay_bias;
  const float softplus = fmaxf(time, 0) + log1pf(__expf(-fabsf(time)));
  return {expf(rate * softplus), sigmoid(input_at(delta, row, b)), rate * softplus};
}

/// Four results, from their normed values and two pairs of z.
__device__ uint2 gated(float4 x, uint2 gates) {
  const float2 first = split_pair(gates.x);
  const float2 second = split_pair(gates.y);
  return {make_pair(activate(Activation::silu, first.x, x.x), activate(Activation::silu, first.y, x.y)),
          make_pair(activate(Activation::silu, second.x, x.z), activate(Activation::silu, second.y, x.w))};
}

/// Convolves, and normalizes queries and keys. A thread takes four channels of `block_rows` rows.
template <int KeySize>
__global__ void __launch_bounds__(kThreads)
    convolve_kernel(const __grid_constant__ Delta delta, DeltaWork work, int rows, int block_rows) {
  let_next_start();
  const DeltaShape& sizes = delta.sizes;
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const int channel = min(4 * thread, sizes.channels() - 4);
  const int key_channels = sizes.key_heads * KeySize;
  const bool has_head = thread < sizes.value_heads;
  const float rate = has_head ? -__expf(delta.decay_log[thread]) : 0;
  const float decay_bias = has_head ? delta.decay_bias[thread] : 0;
  await_previous();
  for (int row = blockIdx.x * block_rows; row < min(rows, (blockIdx.x + 1) * block_rows); ++row) {
    const DeltaSegment segment = work.row_segments[row];
    if (segment.rows == 0) return;
    float4 x{};
#pragma unroll 4
    for (int tap = 0; tap < sizes.taps; ++tap) {
      x = multiply_add(
          quad(delta.convolution + tap * sizes.channels() + channel),
          convolution_input(delta, segment, row - segment.first_row + tap + 1 - sizes.taps, channel), x);
    }
    x = activated<KeySize>(x, channel, key_channels);
    float* scratch = delta.scratch + int64_t{row} * delta.scratch_stride();
    if (channel == 4 * thread && segment.chunked()) {
      reinterpret_cast<uint2*>(scratch)[thread] = {make_f16_pair(x.x, x.y), make_f16_pair(x.z, x.w)};
    } else if (channel == 4 * thread) {
      quad(scratch + channel) = x;
    }
    if (has_head)
      reinterpret_cast<DeltaGates*>(scratch + sizes.channels())[thread] =
          gates_of(delta, row, thread, rate, decay_bias);
    if (segment.rows == 1 && channel == 4 * thread) save_inputs(delta, segment, channel);
  }
}

/// For a segment of several rows, whose convolution has to be over first.
__device__ void save_convolution(const Delta& delta, const DeltaSegment& segment) {
  if (segment.rows == 1) return;
  for (int channel = 4 * (blockIdx.x * kThreads + threadIdx.x); channel < delta.sizes.channels();
       channel += 4 * kThreads * gridDim.x) {
    save_inputs(delta, segment, channel);
  }
}

/// What a block needs of one token.
template <int KeySize, int Columns = kDeltaColumns>
struct alignas(16) TokenInput {
  float query[KeySize];
  float key[KeySize];
  float values[Columns];
  float decay;
  float strength;
};

/// Two neighbouring columns of S, spread over eight lanes.
template <int KeySize>
struct ColumnPair {
  static constexpr int kQuads = KeySize / 32;
  float4 quads[2][kQuads] = {};

  __device__ static int channel(int index) { return 32 * index + threadIdx.x % 8 * 4; }

  /// The dot products of both columns with `vector`.
  __device__ float2 read(const float4 (&vector)[kQuads]) const {
    float4 sums[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kQuads; ++i)
      sums[i % 2] = multiply_add(quads[i % 2][i / 2], vector[i / 2], sums[i % 2]);
    const auto total = [](float4 sum) { return lane_sum<8>((sum.x + sum.y) + (sum.z + sum.w)); };
    return {total(sums[0]), total(sums[1])};
  }

  template <int Columns>
  __device__ float2 advance(const TokenInput<KeySize, Columns>& token) {
    float4 key[kQuads];
    float4 query[kQuads];
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      key[i] = quad(token.key + channel(i)), query[i] = quad(token.query + channel(i));
    const float2 value = *reinterpret_cast<const float2*>(token.values + threadIdx.x / 8 * 2);
    const float2 recalled = read(key);
    const float changes[2] = {token.strength * (value.x - token.decay * recalled.x),
                              token.strength * (value.y - token.decay * recalled.y)};
#pragma unroll
    for (int i = 0; i < 2 * kQuads; ++i) {
      const float change = changes[i % 2];
      quads[i % 2][i / 2] = multiply_add(key[i / 2], {change, change, change, change},
                                         scaled(quads[i % 2][i / 2], token.decay));
    }
    return read(query);
  }
};

template <int KeySize>
__global__ void __launch_bounds__(kThreads)
    recur_kernel(const __grid_constant__ Delta delta, DeltaWork work) {
  using Input = TokenInput<KeySize>;
  using Columns = ColumnPair<KeySize>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const DeltaSegment segment = work.segments[blockIdx.y];
  if (segment.rows == 0) return;
  if (segment.chunked()) {
    await_previous();
    return save_convolution(delta, segment);
  }
  const DeltaShape& sizes = delta.sizes;
  const int head = blockIdx.x * kDeltaColumns / sizes.value_size;
  const int column = blockIdx.x * kDeltaColumns + threadIdx.x / 8 * 2;
  const auto stored = [&](StateId slot, int i) -> float4& {
    return quad(delta.states + slot * delta.state_floats() + (column + i % 2) * KeySize +
                Columns::channel(i / 2));
  };
  Columns columns;
  if (segment.state_in != kFreshState) {
#pragma unroll
    for (int i = 0; i < 2 * Columns::kQuads; ++i) columns.quads[i % 2][i / 2] = stored(segment.state_in, i);
  }

  // A thread copies the same 16 bytes of every token.
  const int place = 4 * threadIdx.x;
  const int key_channels = sizes.key_heads * KeySize;
  const int query_column = head / (sizes.value_heads / sizes.key_heads) * KeySize;
  const int source = place < 2 * KeySize ? query_column + place / KeySize * key_channels + place % KeySize
                     : place < 2 * KeySize + kDeltaColumns
                         ? 2 * key_channels + blockIdx.x * kDeltaColumns + place - 2 * KeySize
                         : sizes.channels() + 4 * head;
  float* scratch = delta.scratch + int64_t{segment.first_row} * delta.scratch_stride();
  auto* inputs = reinterpret_cast<Input*>(shared);
  const auto fetch = [&](int first) {
    for (int row = first; row < min(first + kChunkTokens, segment.rows) && 4 * place < sizeof(Input); ++row) {
      copy_async(shared_address(inputs + row % (2 * kChunkTokens)) + 4 * place,
                 scratch + int64_t{row} * delta.scratch_stride() + source);
    }
    end_copy_group();
  };
  await_previous();
  fetch(0);
  save_convolution(delta, segment);
  for (int first = 0; first < segment.rows; first += kChunkTokens) {
    await_copies<0>();
    __syncthreads();
    fetch(first + kChunkTokens);
    const Input* chunk = inputs + first % (2 * kChunkTokens);
    float* raw = scratch + int64_t{first} * delta.scratch_stride() + delta.raw_column() + column;
    const int count = min(kChunkTokens, segment.rows - first);
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const float2 result = columns.advance(chunk[i]);
      if (threadIdx.x % 8 == 0) *reinterpret_cast<float2*>(raw + i * delta.scratch_stride()) = result;
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * Columns::kQuads; ++i) stored(segment.state_out, i) = columns.quads[i % 2][i / 2];
}

/// A warp norms and gates one head of one row.
__global__ void __launch_bounds__(kThreads) gate_heads_kernel(const __grid_constant__ Delta delta) {
  let_next_start();
  const int size = delta.sizes.value_size;
  const int head = blockIdx.y * (kThreads / 32) + threadIdx.x / 32;
  const int first = 4 * (threadIdx.x % 32);
  const float4 first_weight = quad(delta.norm.weight + min(first, size - 4));
  await_previous();
  if (head >= delta.sizes.value_heads) return;
  const int64_t row = blockIdx.x;
  const float* raw = delta.scratch + row * delta.scratch_stride() + delta.raw_column() + head * size;
  const Bf16* z = delta.input + row * delta.input_stride + delta.sizes.channels() + head * size;
  const uint2 first_gates = *reinterpret_cast<const uint2*>(z + min(first, size - 4));
  float squares = 0;
  for (int i = first; i < size; i += 128) squares += dot(quad(raw + i), quad(raw + i));
  const float factor = rsqrtf(lane_sum(squares) / static_cast<float>(size) + delta.norm.epsilon);
  for (int i = first; i < size; i += 128) {
    const float4 x = multiply_add(scaled(quad(raw + i), factor),
                                  i == first ? first_weight : quad(delta.norm.weight + i), {});
    const uint2 gates = i == first ? first_gates : *reinterpret_cast<const uint2*>(z + i);
    *reinterpret_cast<uint2*>(delta.output + row * delta.output_stride + head * size + i) = gated(x, gates);
  }
}

/// A block takes one value head of one row. Its first three warps convolve the query, the key and the values,
/// and the fourth works out the gates. All that a step does not write is loaded before the previous kernel
/// ends.
template <int KeySize>
__global__ void __launch_bounds__(512, 2)
    step_kernel(const __grid_constant__ Delta delta, const DeltaSegment* segments, int32_t* arrivals) {
  using Columns = ColumnPair<KeySize>;
  __shared__ TokenInput<KeySize, 128> token;
  __shared__ __align__(16) float raw[128];
  __shared__ float4 history[kStepTaps - 1][96];
  __shared__ float4 taps[kStepTaps][96];
  const DeltaShape& sizes = delta.sizes;
  const DeltaSegment segment = segments[blockIdx.y];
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
  await_previous();

  const int64_t row = segment.first_row;
  const int column = head * sizes.value_size + place % width;
  uint2 z{};
  if (warp < 3) {
    const float4 newest = convolution_input(delta, segment, 0, channel);
    float* saved = delta.states + segment.state_out * delta.state_floats() + delta.matrix_floats() + channel;
    float4 x{};
#pragma unroll
    for (int tap = 0; tap < kStepTaps; ++tap) {
      const float4 input = tap < kStepTaps - 1 ? history[tap][threadIdx.x] : newest;
      x = multiply_add(taps[tap][threadIdx.x], input, x);
      if (tap > 0 && place < width && (is_last || warp == 2))
        quad(saved + (tap - 1) * sizes.channels()) = input;
    }
    x = activated<KeySize>(x, channel, key_channels);
    if (place < width) quad((warp == 0 ? token.query : warp == 1 ? token.key : token.values) + place) = x;
  } else if (warp == 3) {
    z = *reinterpret_cast<const uint2*>(delta.input + row * delta.input_stride + sizes.channels() + column);
    const DeltaGates gates = gates_of(delta, row, head, rate, decay_bias);
    if (place == 0) token.decay = gates.decay, token.strength = gates.strength;
  }
  __syncthreads();
  const float2 result = columns.advance(token);
  if (threadIdx.x % 8 == 0) reinterpret_cast<float2*>(raw)[threadIdx.x / 8] = result;
#pragma unroll
  for (int i = 0; i < 2 * Columns::kQuads; ++i) stored(segment.state_out, i) = columns.quads[i % 2][i / 2];
  __syncthreads();
  if (warp != 3) return;
  const float4 own = place < width ? quad(raw + place) : float4{};
  const float factor = rsqrtf(lane_sum(dot(own, own)) / static_cast<float>(width) + delta.norm.epsilon);
  if (place >= width) return;
  *reinterpret_cast<uint2*>(delta.output + row * delta.output_stride + column) =
      gated(multiply_add(scaled(own, factor), quad(delta.norm.weight + place), {}), z);
}

template <int KeySize>
void launch_step(const Queue& queue, const Delta& delta, const DeltaWork& work, int32_t* arrivals) {
  launch<step_kernel<KeySize>>(queue, dim3(delta.sizes.value_heads, work.segment_count),
                               4 * delta.sizes.value_size, 0, delta, work.segments, arrivals);
}

template <int KeySize>
void launch_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int rows) {
  const int block_rows =
      rows > 256 ? 8 : 1;  // Several rows share the weights in L1, once there are blocks enough.
  launch<convolve_kernel<KeySize>>(
      queue, dim3(ceil_div(rows, block_rows), ceil_div(delta.sizes.channels(), 4 * kThreads)), kThreads, 0,
      delta, work, rows, block_rows);
  const int tokens = std::min(2 * kChunkTokens, work.longest_unchunked);
  launch<recur_kernel<KeySize>>(queue, dim3(delta.columns() / kDeltaColumns, work.segment_count), kThreads,
                                tokens * static_cast<int>(sizeof(TokenInput<KeySize>)), delta, work);
  if (work.chunk_count > 0) recur_in_chunks(queue, delta, work);
  launch<gate_heads_kernel>(queue, dim3(rows, ceil_div(delta.sizes.value_heads, kThreads / 32)), kThreads, 0,
                            delta);
}

}  // namespace

void mix_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int rows) {
  const int size = delta.sizes.key_size;
  (size == 32   ? launch_delta<32>
   : size == 64 ? launch_delta<64>
                : launch_delta<128>)(queue, delta, work, rows);
}

void step_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int32_t* arrivals) {
  const int size = delta.sizes.key_size;
  (size == 32   ? launch_step<32>
   : size == 64 ? launch_step<64>
                : launch_step<128>)(queue, delta, work, arrivals);
}

}  // namespace ingot::cuda
