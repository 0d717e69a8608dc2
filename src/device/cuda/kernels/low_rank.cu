// A block takes one tile of rows through one part's `down`, and then through a slice of its `up`. Blocks of
// the same part repeat the first product, which costs less than waiting for each other.
//
// Both operands go from memory straight to registers, and leave the shared memory to the matmul beside them.
// A lane loads neighbouring columns of each, so the tensor cores see the columns in another order, which
// changes no sum.
#include <algorithm>

#include "device/cuda/kernels/low_rank.hpp"
#include "device/cuda/kernels/run.cuh"
#include "device/cuda/tuning.hpp"

namespace ingot::cuda {
namespace {

constexpr int kPartialFloats = kAdapterTileRows * kRankStep;  // of a warp

/// The 4 keeps the loads of different rows off each other's banks.
constexpr int low_stride_of(int most_rank) {
  return most_rank + 4;
}

__device__ void ask_for_values(const Bf16* values, int count) {
  for (int i = 64 * threadIdx.x; i < count; i += 64 * blockDim.x) prefetch_to_l2(values + i);
}

/// A warp's share of the products of a tile with 16 rows of `down`. `inputs` are the lane's two rows, or
/// null.
__device__ void multiply_down(const Bf16* const (&inputs)[2], const Bf16* down, int columns,
                              float* partials) {
  const int lane = threadIdx.x % 32;
  const Bf16* weights = down + lane / 4 * columns;
  float sums[2][4] = {};
#pragma unroll 1
  for (int column = threadIdx.x / 32 * 64 + lane % 4 * 8; column < columns; column += 2 * blockDim.x) {
    uint4 x[2][2];
    uint4 w[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = column + i / 2 * 32;
      w[i / 2][i % 2] = __ldcg(reinterpret_cast<const uint4*>(weights + i % 2 * 8 * columns + at));
      x[i / 2][i % 2] =
          inputs[i % 2] != nullptr ? __ldcg(reinterpret_cast<const uint4*>(inputs[i % 2] + at)) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto& [upper, lower] = x[i / 2];
      const uint4& own = w[i / 2][i % 2];
      multiply_add(sums[i % 2], {upper.x, lower.x, upper.y, lower.y}, own.x, own.y);
      multiply_add(sums[i % 2], {upper.z, lower.z, upper.w, lower.w}, own.z, own.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i % 2 * 8;
    *reinterpret_cast<float2*>(partials + row * kRankStep + i / 2 * 8 + lane % 4 * 2) = {
        sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
  }
}

/// A warp multiplies the tile's `low` by 32 rows of `up`. The lane gets eight neighbours for each of its
/// rows.
__device__ void multiply_up(const Bf16* low, int low_stride, const Bf16* up, int rank, Run (&results)[2]) {
  const int lane = threadIdx.x % 32;
  const Bf16* weights = up + (lane / 8 * 8 + lane / 4 % 2) * rank;
  float sums[4][4] = {};
#pragma unroll 1
  for (int column = lane % 4 * 4; column < rank; column += kRankStep) {
    const uint2 upper = *reinterpret_cast<const uint2*>(low + lane / 4 * low_stride + column);
    const uint2 lower = *reinterpret_cast<const uint2*>(low + (lane / 4 + 8) * low_stride + column);
    uint2 w[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      w[i] = __ldcg(reinterpret_cast<const uint2*>(weights + 2 * i * rank + column));
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply_add(sums[i], {upper.x, lower.x, upper.y, lower.y}, w[i].x, w[i].y);
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) results[i / 8].values[i % 8] = sums[i % 8 / 2][i / 8 * 2 + i % 2];
}

/// The results of the part's rows from `first` on, to a row of the output.
__device__ void write_update(const Run& results, const LowRankPart& part, int first, Bf16* output) {
  Bf16* to = output + part.placement.first + (part.placement.alternating ? 2 * first : first);
  if (part.placement.first % 8 == 0 && first + 8 <= part.rows) return results.store(to);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (first + i < part.rows) to[i] = make_pair(results.values[i], 0);
  }
}

__global__ void __launch_bounds__(512, 2)
    low_rank_kernel(const __grid_constant__ LowRankMatmul matmul, const AdapterTile* tiles) {
  extern __shared__ __align__(16) float warp_partials[];
  const int warps = blockDim.x / 32;
  const int lane = threadIdx.x % 32;
  const AdapterTile& tile = tiles[blockIdx.x];
  const LowRankPart part = matmul.updates.table[(tile.adapter + 1) * matmul.updates.parts + blockIdx.y];
  const int slice_rows = round_up(ceil_div(part.rows, static_cast<int>(gridDim.z)), kUpRowStep);
  const int first = blockIdx.z * slice_rows;
  const int end = tile.count > 0 ? min(first + slice_rows, part.rows) : 0;
  const Bf16* inputs[2] = {};
  Bf16* outputs[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (lane / 4 + 8 * half >= tile.count) continue;
    const int64_t row = tile.rows[lane / 4 + 8 * half];
    inputs[half] = matmul.input + row * matmul.columns;
    outputs[half] = matmul.output + row * matmul.stride;
  }
  // A full tile is mostly one of many that read the same weights.
  if (first < end && tile.count < kAdapterTileRows) {
    if (first == 0) ask_for_values(part.down, part.rank * matmul.columns);
    ask_for_values(part.up + int64_t{first} * part.rank, (end - first) * part.rank);
  }
  await_previous();
  let_next_start();
  if (first >= end) return;

  Bf16* low = reinterpret_cast<Bf16*>(warp_partials + warps * kPartialFloats);
  const int low_stride = low_stride_of(matmul.updates.most_rank);
  for (int rank = 0; rank < part.rank; rank += kRankStep) {
    multiply_down(inputs, part.down + int64_t{rank} * matmul.columns, matmul.columns,
                  warp_partials + threadIdx.x / 32 * kPartialFloats);
    __syncthreads();
    for (int i = threadIdx.x; i < kPartialFloats; i += blockDim.x) {
      float sum = 0;
#pragma unroll 4
      for (int warp = 0; warp < warps; ++warp) sum += warp_partials[warp * kPartialFloats + i];
      low[i / kRankStep * low_stride + rank + i % kRankStep] = make_pair(sum, 0);
    }
    __syncthreads();
  }
  for (int row = first + threadIdx.x / 32 * kUpRowStep; row < end; row += warps * kUpRowStep) {
    Run results[2];
    multiply_up(low, low_stride, part.up + int64_t{row} * part.rank, part.rank, results);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (outputs[half] != nullptr) write_update(results[half], part, row + lane % 4 * 8, outputs[half]);
    }
  }
}

}  // namespace

void multiply_low_ranks(const Queue& queue, const LowRankMatmul& matmul, const AdapterTiles& tiles) {
  const LowRanks& updates = matmul.updates;
  // The order of the sums follows the warps, so their number may not depend on the step.
  const int warps = tuning(0, matmul.columns > 4096 ? 16 : 8);
  const int slices = std::clamp(queue.multiprocessors / (tiles.count * updates.parts), 1,
                                ceil_div(updates.most_rows, tuning(1, 2) * warps * kUpRowStep));
  const size_t bytes = warps * kPartialFloats * sizeof(float) +
                       kAdapterTileRows * low_stride_of(updates.most_rank) * sizeof(Bf16);
  launch<low_rank_kernel>(queue, dim3(tiles.count, updates.parts, slices), 32 * warps,
                          static_cast<int>(bytes), matmul, tiles.tiles);
}

}  // namespace ingot::cuda
