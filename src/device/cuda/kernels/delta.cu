// Three kernels serve prefill and decode alike. The first and the last work on all rows at once. The middle
// one runs the recurrence: the columns of S do not depend on each other, so a few lanes keep each in their
// registers for the whole segment, while the tokens stream past through shared memory. Long segments leave
// the recurrence to `delta_chunks.cu`, and steps of only short ones take `delta_step.cu`.
#include "device/cuda/kernels/delta_token.cuh"
#include "device/cuda/kernels/f16.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kChunkTokens = 16;
static_assert(2 * kChunkTokens <= kDeltaChunkTokens);

/// Keeps the segment's last inputs. Going from the oldest makes it safe in place.
__device__ void save_inputs(const Delta& delta, const DeltaSegment& segment, int channel) {
  float* end = delta.states + (segment.state_out + 1) * delta.state_floats() + channel;
  for (int offset = 1 - delta.sizes.taps; offset < 0; ++offset)
    quad(end + offset * delta.sizes.channels()) =
        convolution_input(delta, segment, segment.rows + offset, channel);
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
    float4 x = delta.convolution_bias != nullptr ? quad(delta.convolution_bias + channel) : float4{};
#pragma unroll 4
    for (int tap = 0; tap < sizes.taps; ++tap) {
      x = multiply_add(
          quad(delta.convolution + tap * sizes.channels() + channel),
          convolution_input(delta, segment, row - segment.first_row + tap + 1 - sizes.taps, channel), x);
    }
    x = activated<KeySize>(x, channel, delta.is_mamba() ? 0 : key_channels);
    float* scratch = delta.scratch + int64_t{row} * delta.scratch_stride();
    if (channel == 4 * thread && delta.chunks(segment.rows)) {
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

/// For a segment of several rows, whose convolution has to be over first. The state after the first row may
/// replace that which was read, so it goes last.
__device__ void save_convolution(const Delta& delta, const DeltaSegment& segment, const StateId* row_states) {
  if (segment.rows == 1) return;
  for (int channel = 4 * (blockIdx.x * kThreads + threadIdx.x); channel < delta.sizes.channels();
       channel += 4 * kThreads * gridDim.x) {
    save_inputs(delta, segment, channel);
    for (int rows = segment.rows - 1; row_states != nullptr && rows > 0; --rows) {
      const StateId slot = row_states[segment.first_row + rows - 1];
      if (slot != kFreshState) save_inputs(delta, {segment.first_row, rows, segment.state_in, slot}, channel);
    }
  }
}

template <int KeySize, bool Corrects>
__global__ void __launch_bounds__(kThreads)
    recur_kernel(const __grid_constant__ Delta delta, DeltaWork work) {
  using Input = TokenInput<KeySize>;
  using Columns = ColumnPair<KeySize>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const DeltaSegment segment = work.segments[blockIdx.y];
  if (segment.rows == 0) return;
  if (delta.chunks(segment.rows)) {
    await_previous();
    return save_convolution(delta, segment, nullptr);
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
  save_convolution(delta, segment, work.row_states);
  const auto save_columns = [&](StateId slot) {
#pragma unroll
    for (int i = 0; i < 2 * Columns::kQuads; ++i) stored(slot, i) = columns.quads[i % 2][i / 2];
  };
  for (int first = 0; first < segment.rows; first += kChunkTokens) {
    await_copies<0>();
    __syncthreads();
    fetch(first + kChunkTokens);
    const Input* chunk = inputs + first % (2 * kChunkTokens);
    float* raw = scratch + int64_t{first} * delta.scratch_stride() + delta.raw_column() + column;
    const int count = min(kChunkTokens, segment.rows - first);
    const auto advance = [&](int i) {
      const float2 result = columns.template advance<Corrects>(chunk[i]);
      // Eight lanes store the same, which spares a branch.
      *reinterpret_cast<float2*>(raw + i * delta.scratch_stride()) = result;
    };
    // A warp has its scheduler to itself, so only with no branch between them do tokens hide each other's
    // waits.
    if (count == kChunkTokens && (work.row_states == nullptr || segment.rows > 1 + kMostDrafts)) {
#pragma unroll 8
      for (int i = 0; i < kChunkTokens; ++i) advance(i);
      continue;
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      advance(i);
      if (const StateId slot = work.state_after(segment, first + i); slot != kFreshState) save_columns(slot);
    }
  }
  if (segment.rows % kChunkTokens == 0) save_columns(segment.state_out);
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
    *reinterpret_cast<uint2*>(delta.output + row * delta.output_stride + head * size + i) =
        gated(delta, x, gates);
  }
}

/// For Mamba. A warp gates and norms the values of one key head of one row, which it leaves in the scratch
/// between the two.
__global__ void __launch_bounds__(kThreads) gate_groups_kernel(const __grid_constant__ Delta delta) {
  let_next_start();
  await_previous();
  const DeltaShape& sizes = delta.sizes;
  const int group = blockIdx.y * (kThreads / 32) + threadIdx.x / 32;
  if (group >= sizes.key_heads) return;
  const int size = delta.columns() / sizes.key_heads;
  const int first = group * size + 4 * (threadIdx.x % 32);
  const int64_t row = blockIdx.x;
  float* raw = delta.scratch + row * delta.scratch_stride() + delta.raw_column();
  const float* values = delta.scratch + row * delta.scratch_stride() + 2 * sizes.key_heads * sizes.key_size;
  const Bf16* z = delta.input + row * delta.input_stride + sizes.channels();
  float squares = 0;
#pragma unroll 4
  for (int i = first; i < (group + 1) * size; i += 128) {
    const float skip = delta.skip[i / sizes.value_size];
    const float4 sum = multiply_add(quad(values + i), {skip, skip, skip, skip}, quad(raw + i));
    const float4 x = multiply_add(silu(four_at(z + i)), sum, {});
    quad(raw + i) = x;
    squares += dot(x, x);
  }
  const float factor = rsqrtf(lane_sum(squares) / static_cast<float>(size) + delta.norm.epsilon);
#pragma unroll 4
  for (int i = first; i < (group + 1) * size; i += 128) {
    store_four(delta.output + row * delta.output_stride + i,
               multiply_add(scaled(quad(raw + i), factor), quad(delta.norm.weight + i), {}));
  }
}

template <int KeySize>
void launch_delta(const Queue& queue, const Delta& delta, const DeltaWork& work, int rows) {
  const int block_rows =
      rows > 256 ? 8 : 1;  // Several rows share the weights in L1, once there are blocks enough.
  launch<convolve_kernel<KeySize>>(
      queue, dim3(ceil_div(rows, block_rows), ceil_div(delta.sizes.channels(), 4 * kThreads)), kThreads, 0,
      delta, work, rows, block_rows);
  const int longest = !delta.may_chunk && work.chunk_count > 0 ? kDeltaChunkTokens : work.longest_unchunked;
  const int bytes = std::min(2 * kChunkTokens, longest) * static_cast<int>(sizeof(TokenInput<KeySize>));
  const dim3 grid(delta.columns() / kDeltaColumns, work.segment_count);
  if (delta.is_mamba()) {
    launch<recur_kernel<KeySize, false>>(queue, grid, kThreads, bytes, delta, work);
    return launch<gate_groups_kernel>(queue, dim3(rows, ceil_div(delta.sizes.key_heads, kThreads / 32)),
                                      kThreads, 0, delta);
  }
  launch<recur_kernel<KeySize, true>>(queue, grid, kThreads, bytes, delta, work);
  if (delta.may_chunk && work.chunk_count > 0) recur_in_chunks(queue, delta, work);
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

}  // namespace ingot::cuda
