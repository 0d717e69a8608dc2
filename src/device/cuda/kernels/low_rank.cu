// A few blocks take one tile of rows through one part's `down`, and then each through a slice of its `up`. On
// Hopper they are a cluster, and share out the columns of `down`. Elsewhere each repeats that product.
// The matrix's own matmul runs beside this kernel, and makes every load slow. So a block has its weights in
// shared memory before the input is there.
//
// Both operands go to registers without `ldmatrix`. A lane loads neighbouring columns of each, so the tensor
// cores see the columns in another order, which changes no sum.
#include <algorithm>

#include "device/cuda/kernels/low_rank.hpp"
#include "device/cuda/kernels/run.cuh"

namespace ingot::cuda {
namespace {

constexpr int kLowRankWarps = 8;
constexpr int kLowRankThreads = 32 * kLowRankWarps;
static_assert(kLowRankThreads == kAdapterTileRows * kRankStep);
constexpr int kClusterBlocks = 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define INGOT_CLUSTER __cluster_dims__(kClusterBlocks, 1, 1)
constexpr int kSharers = kClusterBlocks;

/// Adds each thread's value over the blocks of the cluster. They send their values to each other, since a
/// barrier that orders memory takes microseconds while weights stream.
class ClusterSum {
 public:
  __device__ ClusterSum() {
    __shared__ float inbox[kClusterBlocks][kLowRankThreads];
    __shared__ uint64_t barrier;
    inbox_ = &inbox[0][threadIdx.x];
    barrier_ = shared_address(&barrier);
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(barrier_)
                   : "memory");
    }
  }

  /// Comes before each `add`, and after a barrier that follows the last.
  __device__ static void open() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

  /// Only the first `count` threads have a value.
  __device__ float add(float value, int count) {
    asm volatile("barrier.cluster.wait;" ::: "memory");
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier_),
                   "r"(4 * kClusterBlocks * count)
                   : "memory");
    }
    if (threadIdx.x >= count) return 0;
#pragma unroll
    for (int block = 0; block < kClusterBlocks; ++block) {
      asm volatile(
          "{ .reg .u32 to, barrier;\n"
          "mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;\n"
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], %3, [barrier]; }" ::"r"(
              shared_address(inbox_ + blockIdx.x * kLowRankThreads)),
          "r"(barrier_), "r"(block), "f"(value)
          : "memory");
    }
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(barrier_),
        "r"(phase_)
        : "memory");
    phase_ ^= 1;
    float sum = 0;
#pragma unroll
    for (int block = 0; block < kClusterBlocks; ++block) sum += inbox_[block * kLowRankThreads];
    return sum;
  }

 private:
  float* inbox_;
  Shared barrier_;
  int phase_ = 0;
};

#else

#define INGOT_CLUSTER
[[maybe_unused]] constexpr int kSharers = 1;

struct ClusterSum {
  __device__ static void open() {}
  __device__ static float add(float value, int /*count*/) { return value; }
};

#endif

/// Of the tile's products with `down`. The 4 keeps the loads of different rows off each other's banks.
constexpr int low_stride_of(int most_rank) {
  return most_rank + 4;
}

/// Some rows of a matrix, in any memory.
struct Slice {
  const Bf16* data;
  int stride;
  int rows;
  int columns;

  /// If the slice fits before `end`, the block starts to copy it to `room`, and moves that on.
  __device__ void stage(Bf16*& room, const Bf16* end) {
    const bool is_whole = stride == columns;
    const int own_stride = is_whole ? stride : columns | 32;  // That spreads rows over the banks.
    if (room + int64_t{rows} * own_stride > end) return;
    const auto copy = [&](int to, int from) { copy_async(shared_address(room + to), data + from); };
    if (is_whole) {
      for (int i = 8 * threadIdx.x; i < rows * columns; i += 8 * kLowRankThreads) copy(i, i);
    } else {
      for (int row = threadIdx.x / 32; row < rows; row += kLowRankWarps) {
        for (int i = threadIdx.x % 32 * 8; i < columns; i += 32 * 8)
          copy(row * own_stride + i, row * stride + i);
      }
    }
    data = room;
    stride = own_stride;
    room += rows * own_stride;
  }

  template <class Piece>
  __device__ Piece at(int row, int column) const {
    return *reinterpret_cast<const Piece*>(data + row * stride + column);
  }
};

/// A warp's share of the products of a tile with 16 rows of `down`. `inputs` are the lane's two rows, or
/// null.
__device__ void multiply_down(const Bf16* const (&inputs)[2], const Slice& down, int first, float* partials) {
  constexpr int kTogether = 5;  // turns whose inputs are on their way
  constexpr int kTurnColumns = 32 * kLowRankWarps;
  const int lane = threadIdx.x % 32;
  float sums[2][4] = {};
#pragma unroll 1
  for (int start = threadIdx.x / 32 * 32 + lane % 4 * 8; start < down.columns;
       start += kTogether * kTurnColumns) {
    uint4 x[kTogether][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kTogether; ++i) {
      if (const int column = start + i / 2 * kTurnColumns; column < down.columns && inputs[i % 2] != nullptr)
        x[i / 2][i % 2] = __ldcg(reinterpret_cast<const uint4*>(inputs[i % 2] + column));
    }
#pragma unroll
    for (int i = 0; i < 2 * kTogether; ++i) {
      const int column = start + i / 2 * kTurnColumns;
      if (column >= down.columns) break;
      const auto& [upper, lower] = x[i / 2];
      const auto weights = down.at<uint4>(first + i % 2 * 8 + lane / 4, column);
      multiply_add(sums[i % 2], {upper.x, lower.x, upper.y, lower.y}, weights.x, weights.y);
      multiply_add(sums[i % 2], {upper.z, lower.z, upper.w, lower.w}, weights.z, weights.w);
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
__device__ void multiply_up(const Bf16* low, int low_stride, const Slice& up, int first, Run (&results)[2]) {
  const int lane = threadIdx.x % 32;
  float sums[4][4] = {};
#pragma unroll 1
  for (int column = lane % 4 * 4; column < up.columns; column += kRankStep) {
    const uint2 upper = *reinterpret_cast<const uint2*>(low + lane / 4 * low_stride + column);
    const uint2 lower = *reinterpret_cast<const uint2*>(low + (lane / 4 + 8) * low_stride + column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto weights = up.at<uint2>(first + lane / 8 * 8 + 2 * i + lane / 4 % 2, column);
      multiply_add(sums[i], {upper.x, lower.x, upper.y, lower.y}, weights.x, weights.y);
    }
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

/// Its shared memory holds `low`, and then up to `room_end` whatever weights fit.
__global__ void INGOT_CLUSTER __launch_bounds__(kLowRankThreads, 3)
    low_rank_kernel(const __grid_constant__ LowRankMatmul matmul, const AdapterTile* tiles, int room_end) {
  extern __shared__ __align__(16) Bf16 low[];
  __shared__ __align__(16) float partials[kLowRankWarps][kLowRankThreads];
  let_next_start();
  ClusterSum cluster;
  const AdapterTile& tile = tiles[blockIdx.z];
  const LowRankPart part = matmul.updates.table[(tile.adapter + 1) * matmul.updates.parts + blockIdx.y];
  const int share = round_up(ceil_div(matmul.columns, kSharers), 32);
  const int first_column = blockIdx.x % kSharers * share;
  const int slice_rows = round_up(ceil_div(part.rows, static_cast<int>(gridDim.x)), kUpRowStep);
  const int first_row = blockIdx.x * slice_rows;
  Slice down{part.down + first_column, matmul.columns, part.rank,
             max(0, min(share, matmul.columns - first_column))};
  Slice up{part.up + int64_t{first_row} * part.rank, part.rank,
           max(0, min(slice_rows, round_up(part.rows, kUpRowStep) - first_row)), part.rank};
  const int low_stride = low_stride_of(matmul.updates.most_rank);
  if (tile.count > 0 && part.rank > 0) {
    cluster.open();
    Bf16* room = low + kAdapterTileRows * low_stride;
    up.stage(room, low + room_end);
    down.stage(room, low + room_end);
  }
  end_copy_group();
  const Bf16* inputs[2] = {};
  Bf16* outputs[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int own = threadIdx.x % 32 / 4 + 8 * half;
    if (own >= tile.count) continue;
    inputs[half] = matmul.input + int64_t{tile.rows[own]} * matmul.columns + first_column;
    outputs[half] = matmul.output + int64_t{tile.rows[own]} * matmul.stride;
  }
  await_previous();
  if (threadIdx.x + blockIdx.x + blockIdx.y + blockIdx.z == 0)
    asm volatile("st.relaxed.gpu.u32 [%0], 1;" ::"l"(matmul.input_done) : "memory");
  if (tile.count == 0) return;
  await_copies<0>();
  __syncthreads();

  for (int rank = 0; rank < part.rank; rank += kRankStep) {
    multiply_down(inputs, down, rank, partials[threadIdx.x / 32]);
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : partials) sum += of_warp[threadIdx.x];
    low[threadIdx.x / kRankStep * low_stride + rank + threadIdx.x % kRankStep] =
        make_pair(cluster.add(sum, tile.count * kRankStep), 0);
    __syncthreads();
    if (rank + kRankStep < part.rank) cluster.open();
  }
#pragma unroll 2
  for (int row = threadIdx.x / 32 * kUpRowStep; row < up.rows; row += kLowRankWarps * kUpRowStep) {
    Run results[2];
    multiply_up(low, low_stride, up, row, results);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (outputs[half] != nullptr)
        write_update(results[half], part, first_row + row + threadIdx.x % 4 * 8, outputs[half]);
    }
  }
}

}  // namespace

void multiply_low_ranks(const Queue& queue, const LowRankMatmul& matmul, const AdapterTiles& tiles) {
  constexpr int kMostStagedValues = 28 << 10;  // More would crowd out the matmul beside it.
  const LowRanks& updates = matmul.updates;
  const int slices =
      queue.wgmma ? kClusterBlocks
                  : std::clamp(queue.multiprocessors / (tiles.count * updates.parts), 1, kClusterBlocks);
  const int down_columns = matmul.columns / (queue.wgmma ? kClusterBlocks : 1) + 64;  // as they are staged
  const int up_rows = updates.most_rows / slices + kUpRowStep;
  const int64_t weights = int64_t{updates.most_rank} * (down_columns + up_rows);
  const int room_end = kAdapterTileRows * low_stride_of(updates.most_rank) +
                       static_cast<int>(std::min<int64_t>(weights, kMostStagedValues));
  launch<low_rank_kernel>(queue, dim3(slices, updates.parts, tiles.count), kLowRankThreads,
                          room_end * static_cast<int>(sizeof(Bf16)), matmul, tiles.tiles, room_end);
}

}  // namespace ingot::cuda
