// A few blocks take one tile of rows through one part's `down`, and then each through a slice of its `up`. On
// Hopper they are a cluster, and share out the columns of `down`. Elsewhere each repeats that product.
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

constexpr int kLowRankWarps = 8;
constexpr int kPartialFloats = kAdapterTileRows * kRankStep;  // of a warp
static_assert(kPartialFloats == 32 * kLowRankWarps);
constexpr int kClusterBlocks = 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define INGOT_CLUSTER __cluster_dims__(kClusterBlocks, 1, 1)
constexpr int kSharers = kClusterBlocks;

/// Of each thread's value over the blocks of the cluster, in their order. `leave_cluster` must follow.
__device__ float cluster_sum(float value) {
  __shared__ float values[kPartialFloats];
  values[threadIdx.x] = value;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  float sum = 0;
#pragma unroll
  for (int block = 0; block < kClusterBlocks; ++block)
    sum += *static_cast<const float*>(__cluster_map_shared_rank(values + threadIdx.x, block));
  asm volatile("barrier.cluster.arrive;" ::: "memory");
  return sum;
}

/// Waits until no other block reads this one's values.
__device__ void leave_cluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

#else

#define INGOT_CLUSTER
[[maybe_unused]] constexpr int kSharers = 1;

__device__ float cluster_sum(float value) {
  return value;
}

__device__ void leave_cluster() {}

#endif

/// The 4 keeps the loads of different rows off each other's banks.
constexpr int low_stride_of(int most_rank) {
  return most_rank + 4;
}

/// The block asks L2 for every `step`-th line, from line `first` on.
__device__ void ask_for_values(const Bf16* values, int count, int first = 0, int step = 1) {
  for (int i = 64 * (first + step * threadIdx.x); i < count; i += 64 * step * blockDim.x)
    prefetch_to_l2(values + i);
}

/// A warp's share of the products of a tile with 16 rows of `down`. `inputs` are the lane's two rows, or
/// null.
__device__ void multiply_down(const Bf16* const (&inputs)[2], const Bf16* down, int columns,
                              float* partials) {
  const int lane = threadIdx.x % 32;
  const Bf16* weights = down + lane / 4 * columns;
  float sums[2][4] = {};
#pragma unroll 1
  for (int column = (threadIdx.x / 32 * kSharers + blockIdx.x % kSharers) * 64 + lane % 4 * 8;
       column < columns; column += kLowRankWarps * kSharers * 64) {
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

/// A lane's share of 32 rows and 16 columns of `up`.
struct UpFragments {
  uint2 at[4] = {};

  /// It stays zero for rows from `end` on.
  __device__ UpFragments(const LowRankPart& part, int row, int end, int column) {
    if (row >= end || column >= part.rank) return;
    const int lane = threadIdx.x % 32;
    const Bf16* from =
        part.up + int64_t{row + lane / 8 * 8 + lane / 4 % 2} * part.rank + column + lane % 4 * 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] = __ldcg(reinterpret_cast<const uint2*>(from + 2 * i * part.rank));
  }
};

/// A warp multiplies the tile's `low` by 32 rows of `up`, whose first columns are in `weights` already. The
/// lane gets eight neighbours for each of its rows.
__device__ void multiply_up(const Bf16* low, int low_stride, const LowRankPart& part, int row,
                            UpFragments weights, Run (&results)[2]) {
  const Bf16* own = low + threadIdx.x % 32 / 4 * low_stride + threadIdx.x % 4 * 4;
  float sums[4][4] = {};
#pragma unroll 1
  for (int column = 0; column < part.rank; column += kRankStep) {
    const uint2 upper = *reinterpret_cast<const uint2*>(own + column);
    const uint2 lower = *reinterpret_cast<const uint2*>(own + 8 * low_stride + column);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      multiply_add(sums[i], {upper.x, lower.x, upper.y, lower.y}, weights.at[i].x, weights.at[i].y);
    weights = UpFragments(part, row, INT_MAX, column + kRankStep);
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

__global__ void INGOT_CLUSTER __launch_bounds__(32 * kLowRankWarps, 4)
    low_rank_kernel(const __grid_constant__ LowRankMatmul matmul, const AdapterTile* tiles, int early) {
  extern __shared__ __align__(16) Bf16 low[];
  __shared__ __align__(16) float partials[kLowRankWarps][kPartialFloats];
  if (early) let_next_start();
  const int lane = threadIdx.x % 32;
  const AdapterTile& tile = tiles[blockIdx.z];
  const LowRankPart part = matmul.updates.table[(tile.adapter + 1) * matmul.updates.parts + blockIdx.y];
  const int slice_rows = round_up(ceil_div(part.rows, static_cast<int>(gridDim.x)), kUpRowStep);
  const int first = blockIdx.x * slice_rows;
  const int end = min(first + slice_rows, part.rows);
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
  if (tile.count > 0 && tile.count < kAdapterTileRows) {
    ask_for_values(part.down, part.rank * matmul.columns, blockIdx.x, gridDim.x);
    ask_for_values(part.up + int64_t{first} * part.rank, (end - first) * part.rank);
  }
  await_previous();
  let_next_start();
  if (tile.count == 0) return;

  // Once the matmul beside it has started, a load takes long. So those of `up` are two rounds ahead.
  constexpr int kRoundRows = kLowRankWarps * kUpRowStep;
  int row = first + threadIdx.x / 32 * kUpRowStep;
  UpFragments next(part, row, end, 0);
  const int low_stride = low_stride_of(matmul.updates.most_rank);
  for (int rank = 0; rank < part.rank; rank += kRankStep) {
    multiply_down(inputs, part.down + int64_t{rank} * matmul.columns, matmul.columns,
                  partials[threadIdx.x / 32]);
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : partials) sum += of_warp[threadIdx.x];
    if (rank > 0) leave_cluster();
    low[threadIdx.x / kRankStep * low_stride + rank + threadIdx.x % kRankStep] =
        make_pair(cluster_sum(sum), 0);
    __syncthreads();
  }
  UpFragments after(part, row + kRoundRows, end, 0);
  for (; row < end; row += kRoundRows) {
    const UpFragments own = next;
    next = after;
    after = UpFragments(part, row + 2 * kRoundRows, end, 0);
    Run results[2];
    multiply_up(low, low_stride, part, row, own, results);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (outputs[half] != nullptr) write_update(results[half], part, row + lane % 4 * 8, outputs[half]);
    }
  }
  if (part.rank > 0) leave_cluster();
}

}  // namespace

void multiply_low_ranks(const Queue& queue, const LowRankMatmul& matmul, const AdapterTiles& tiles) {
  const LowRanks& updates = matmul.updates;
  const int slices =
      queue.wgmma ? kClusterBlocks
                  : std::clamp(queue.multiprocessors / (tiles.count * updates.parts), 1, kClusterBlocks);
  const int bytes = kAdapterTileRows * low_stride_of(updates.most_rank) * static_cast<int>(sizeof(Bf16));
  launch<low_rank_kernel>(queue, dim3(slices, updates.parts, tiles.count), 32 * kLowRankWarps, bytes, matmul,
                          tiles.tiles, tuning(2, 1));
}

}  // namespace ingot::cuda
