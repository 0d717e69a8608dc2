// Each block has one input row, and holds all its weights in shared memory before that row is there.
#include "device/cuda/kernels/run.cuh"
#include "device/cuda/kernels/stream_mix.hpp"
#include "device/cuda/kernels/weight_stream.cuh"

namespace ingot::cuda {
namespace {

constexpr int kMostMixWarps = 16;
constexpr int kWarpUnits = 4;  // of the first kernel, where a lane has eight columns

constexpr int down_warps(const StreamsMix& mix) {
  return ceil_div(mix.write.shape.width, kWarpUnits * kUnitColumns);
}

constexpr int down_bytes(const StreamsMix& mix) {
  return down_warps(mix) * kWarpUnits * (kLineBytes + most_unit_bytes(mix.down.codes));
}

constexpr int up_bytes(const StreamsMix& mix) {
  return mix.up.units() * (kLineBytes + mix.write.shape.count * most_unit_bytes(mix.up.codes));
}

/// Multiplies one tile by one line for each unit, and leaves its 16 results.
template <Codes Kind>
__device__ void multiply_tile(const WeightStream<Kind, 1>& weights, Shared units, Shared lines, int count,
                              float* results) {
  float sums[1][1][4] = {};
#pragma unroll 1
  for (int i = 0; i < count; ++i)
    weights.multiply(units + i * weights.kBytes, lines + i * kLineBytes, 1, sums);
  if (threadIdx.x % 4 != 0) return;
  results[threadIdx.x % 32 / 4] = sums[0][0][0] * shortfall_of(Kind);
  results[threadIdx.x % 32 / 4 + 8] = sums[0][0][2] * shortfall_of(Kind);
}

/// A block takes one stream through one tile of `down`. Each works the stream out for itself, and those of
/// the first tile store it.
template <Codes Kind>
__global__ void __launch_bounds__(32 * kMostMixWarps)
    mix_down_kernel(const __grid_constant__ StreamsMix mix) {
  using Weights = WeightStream<Kind, 1>;
  extern __shared__ __align__(128) std::byte mix_shared[];
  __shared__ float results[kMostMixWarps][kTileRows + 1];  // The last is the warp's sum of squares.
  let_next_start();
  const StreamsWrite& write = mix.write;
  const int width = write.shape.width;
  const int stream = blockIdx.y;
  const int64_t row = blockIdx.z;
  const int warp = uniform(threadIdx.x / 32);
  const int warps = blockDim.x / 32;
  const int count = min(kWarpUnits, width / kUnitColumns - warp * kWarpUnits);
  const Shared lines = shared_address(mix_shared) + warp * kWarpUnits * kLineBytes;
  const Shared units =
      shared_address(mix_shared) + kWarpUnits * (warps * kLineBytes + warp * Weights::kBytes);
  Weights weights(mix.down, blockIdx.x, stream * width / kUnitColumns + warp * kWarpUnits, 1, 1);
#pragma unroll 1
  for (int i = 0; i < count; ++i) weights.fetch_next(units + i * Weights::kBytes);
  end_copy_group();
  const bool real = 8 * threadIdx.x < width;
  const int column = min(8 * static_cast<int>(threadIdx.x), width - 8);
  const int64_t index = row * write.shape.stride() + stream * width + column;
  const Run weight = Run::load(write.norm.weight + stream * width + column);

  await_previous();
  Run x = Run::load(write.input, index);
  if (write.sum != nullptr) {
    const Run term = Run::load(write.term, row * width + column);
    const float gain =
        2 * sigmoid(value_at(write.logits, row * write.logit_stride + write.first_logit + stream));
#pragma unroll
    for (int i = 0; i < 8; ++i) x.values[i] = fmaf(gain, term.values[i], x.values[i]);
    if (real && blockIdx.x == 0) x.store(write.sum + index);
  }
  // The norm's factor waits for the other warps, so it comes after the matmul.
  Run weighted = x;
  weighted.multiply(weight, 1);
  weighted.store(reinterpret_cast<Bf16*>(mix_shared) + 8 * threadIdx.x);
  const float own_squares = lane_sum(real ? x.squares() : 0);
  if (threadIdx.x % 32 == 0) results[warp][kTileRows] = own_squares;
  await_copies<0>();
  __syncwarp();
  multiply_tile(weights, units, lines, count, results[warp]);
  __syncthreads();

  float sum = 0;
  float squares = 0;
#pragma unroll 4
  for (int other = 0; other < warps; ++other) {
    sum += results[other][threadIdx.x % kTileRows];
    squares += results[other][kTileRows];
  }
  const float factor = rsqrtf(squares / static_cast<float>(width) + write.norm.epsilon);
  if (threadIdx.x < kTileRows)
    mix.partials[(row * gridDim.y + stream) * mix.down.rows + blockIdx.x * kTileRows + threadIdx.x] =
        sum * factor;
  x.multiply(weight, factor);
  if (real && blockIdx.x == 0) x.store(write.normed + index);
}

/// A block takes 16 columns of the output, and a warp their gates in one stream.
template <Codes Kind>
__global__ void __launch_bounds__(32 * kMostMixWarps) mix_up_kernel(const __grid_constant__ StreamsMix mix) {
  using Weights = WeightStream<Kind, 1>;
  extern __shared__ __align__(128) std::byte mix_shared[];
  __shared__ float results[kMostMixWarps][kTileRows];
  let_next_start();
  const StreamShape& shape = mix.write.shape;
  const int64_t row = blockIdx.y;
  const int stream = uniform(threadIdx.x / 32);
  const int lane = threadIdx.x % 32;
  const int count = mix.up.units();
  const int first = stream * shape.width + blockIdx.x * kTileRows;
  const Shared units = shared_address(mix_shared) + count * (kLineBytes + stream * Weights::kBytes);
  Weights weights(mix.up, first / kTileRows, 0, 1, 1);
#pragma unroll 1
  for (int i = 0; i < count; ++i) weights.fetch_next(units + i * Weights::kBytes);
  end_copy_group();

  await_previous();
  const float x = split_pair(mix.write.normed[row * shape.stride() + first + lane % kTileRows]).x;
  for (int column = 4 * threadIdx.x; column < mix.down.rows; column += 4 * blockDim.x) {
    float low[4] = {};
#pragma unroll 4
    for (int other = 0; other < shape.count; ++other) {
      const float4 part = *reinterpret_cast<const float4*>(
          mix.partials + (row * shape.count + other) * mix.down.rows + column);
      low[0] += part.x, low[1] += part.y, low[2] += part.z, low[3] += part.w;
    }
    const auto store = [&](Bf16* to) {
      *reinterpret_cast<uint2*>(to + column) = {make_pair(low[0], low[1]), make_pair(low[2], low[3])};
    };
    if (blockIdx.x == 0) store(mix.low + row * mix.down.rows);
#pragma unroll
    for (int i = 0; i < 4; ++i) low[i] = column + i < mix.rank ? low[i] * sigmoid(low[i]) : 0;
    if (column < mix.up.columns) store(reinterpret_cast<Bf16*>(mix_shared));
  }
  await_copies<0>();
  __syncthreads();
  multiply_tile(weights, units, shared_address(mix_shared), count, results[stream]);
  __syncwarp();
  if (lane < kTileRows) results[stream][lane] = sigmoid(results[stream][lane]) * x;
  __syncthreads();
  if (threadIdx.x >= kTileRows) return;
  float sum = 0;
  for (int other = 0; other < shape.count; ++other) sum += results[other][lane];
  mix.output[row * shape.width + blockIdx.x * kTileRows + lane] = make_pair(sum, 0);
}

}  // namespace

bool fits(const Queue& queue, const StreamsMix& mix) {
  const StreamShape& shape = mix.write.shape;
  return shape.width % kUnitColumns == 0 && std::max(down_warps(mix), shape.count) <= kMostMixWarps &&
         2 * std::max(down_bytes(mix), up_bytes(mix)) <= queue.shared_bytes;
}

void mix_streams(const Queue& queue, const StreamsMix& mix, int rows) {
  const StreamShape& shape = mix.write.shape;
  with_codes(mix.down, [&]<Codes Kind>() {
    launch<mix_down_kernel<Kind>>(queue, dim3(mix.down.rows / kTileRows, shape.count, rows),
                                  32 * down_warps(mix), down_bytes(mix), mix);
  });
  with_codes(mix.up, [&]<Codes Kind>() {
    launch<mix_up_kernel<Kind>>(queue, dim3(shape.width / kTileRows, rows), 32 * shape.count, up_bytes(mix),
                                mix);
  });
}

}  // namespace ingot::cuda
