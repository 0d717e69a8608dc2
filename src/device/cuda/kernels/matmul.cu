// A team of warps owns a few tiles of matrix rows. Its warps take turns along the columns, each streaming
// weights and inputs through a ring of its own in shared memory, so that the main loop has no block-wide
// barrier. The rings fill with weights before the previous kernel has ended. The weights are the tensor
// cores' 16-row operand and the input rows their 8-column one.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/matmul_results.cuh"
#include "device/cuda/kernels/weight_stream.cuh"

namespace ingot::cuda {
namespace {

/// A stage is the weights of one unit, tile after tile, and then the lines of the input rows.
struct Ring {
  int stages;
  int stage_bytes;
  int bytes;  // also holds the warp's partial sums at the end

  static Ring of(const Matrix& matrix, int rows, const MatmulShape& shape) {
    const int block_rows = std::min(rows, shape.rows);
    const int lines =
        block_rows <= 8 ? block_rows : static_cast<int>(std::bit_ceil(static_cast<unsigned>(block_rows)));
    const int stage_bytes = shape.tiles * most_unit_bytes(matrix.codes) + lines * kLineBytes;
    const int sums_bytes = block_rows * sums_stride(shape.tiles) * static_cast<int>(sizeof(float));
    return {shape.stages, stage_bytes,
            round_up(std::max(shape.stages * stage_bytes, sums_bytes), kLineBytes)};
  }
};

constexpr int kAddendTileBytes = kTileRows * sizeof(Bf16);  // of one input row

/// What the host works out, since a kernel's first instructions are on the step's critical path.
struct Spread {
  Ring ring;
  int rows;        // of the input
  int row_blocks;  // that share them
  int tiles;       // that teams share out
  int sharers;     // the warps that take turns along the columns
  int step;        // from one unit of a warp to its next: `sharers`, or 1 in fixed splits
  int units;       // that each of them has
  int longer;      // the first so many have one more
  int expert_tiles;
  int stride;
  int addend_at;  // in shared memory, after the rings
  bool alone;
  bool input_ready;
};

enum class Role : uint8_t {
  plain,
  deep,  // has so few warps that each takes several units at a time, to hide their waits behind each other
  adds,  // is plain but for its addend, whose few instructions would slow the others by 2%
  follows_router,
  sums_experts,
};

/// Without a branch.
__device__ void await_oldest(int stages) {
  asm volatile(
      "{ .reg .pred two, three, four;\n"
      "setp.le.s32 two, %0, 2; setp.le.s32 three, %0, 3; setp.le.s32 four, %0, 4;\n"
      "cp.async.wait_group 5;\n"
      "@four cp.async.wait_group 3; @three cp.async.wait_group 2; @two cp.async.wait_group 1; }" ::"r"(stages)
      : "memory");
}

__device__ void await_flag(const int32_t* flag) {
  for (int value = 0; value == 0;)
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
}

/// A warp starts to copy its team's tiles of some rows.
template <int Tiles>
__device__ void fetch_addend(const Bf16* from, int stride, int rows, std::byte* to) {
  constexpr int kPieces = Tiles * kAddendTileBytes / 16;  // of a row
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * kPieces; i += 32)
    copy_async(shared_address(to) + 16 * i, from + i / kPieces * stride + i % kPieces * 8);
}

/// By the whole block of the experts' first matmul: one of the row's choices. The row's last block, which has
/// the fewest tiles, leaves the choices and their weights for the second matmul before it lets that start.
__device__ int choose_for_both(const Routing& routing, int row, int rank, bool router_done) {
  __shared__ int32_t chosen[kMostChosen];
  const bool chooses = threadIdx.x < 32 && threadIdx.y == 0;
  if (chooses && routing.sigmoid.bias != nullptr && 32 * threadIdx.x < routing.experts - routing.shares)
    prefetch_to_l2(routing.sigmoid.bias + 32 * threadIdx.x);
  if (!router_done) await_previous();
  if (chooses) choose_experts(routing, row, chosen);
  if (chooses && blockIdx.x + 1 == gridDim.x) {
    const int own = min(static_cast<int>(threadIdx.x), routing.chosen - 1);
    const float weight = weigh_expert(routing, row, chosen[own]);
    if (own == threadIdx.x) {
      routing.tickets[row * routing.chosen + own] = chosen[own];
      routing.weights[row * routing.chosen + own] = weight;
    }
    __threadfence();
  }
  __syncthreads();
  return chosen[min(rank, kMostChosen - 1)];
}

/// `Rows` is the most input rows of a block: 1, 8, 16, 32 or 64. The narrowest shapes keep to 64 registers,
/// which leaves a multiprocessor room for the next kernel.
template <Codes Kind, int Tiles, int Rows, Role Its, bool OneWord>
__global__ void __launch_bounds__(Its == Role::deep ? 256 : 32 * most_warps(Tiles, Rows), 1)
    matmul_kernel(const __grid_constant__ Matmul matmul, const __grid_constant__ Spread spread) {
  extern __shared__ __align__(128) std::byte block_shared[];
  constexpr bool kSumsExperts = Its == Role::sums_experts;
  constexpr bool kFollowsRouter = Its == Role::follows_router;
  constexpr bool kRouted = kSumsExperts || kFollowsRouter;
  constexpr int kEights = ceil_div(Rows, 8);
  if (!spread.alone && !kFollowsRouter) let_next_start();
  const Ring& ring = spread.ring;
  const int lane = threadIdx.x % 32;
  const int warp = uniform(threadIdx.x / 32);
  const int own_team = uniform(threadIdx.y);
  const int team = kFollowsRouter ? own_team * gridDim.x + blockIdx.x : blockIdx.x * blockDim.y + own_team;
  // Blocks that read the same weights are neighbours, so that the later ones find them in L2.
  const bool shares_weights = kEights > 1 && spread.row_blocks > 1;
  const int first_tile = (shares_weights ? team / spread.row_blocks : team) * Tiles;
  const int first_row = kRouted ? blockIdx.y : shares_weights ? team % spread.row_blocks * Rows : 0;
  const int rows = Rows == 1 ? 1 : min(spread.rows - first_row, Rows);
  const int rank = !kRouted ? 0 : kSumsExperts ? warp / spread.sharers : first_tile / spread.expert_tiles;
  const int sharer = kSumsExperts ? warp - rank * spread.sharers : warp;
  const int first_unit = spread.step == 1 ? sharer * spread.units + min(sharer, spread.longer) : sharer;
  const int units = spread.units + (sharer < spread.longer ? 1 : 0);
  const bool rounds_experts = kSumsExperts && matmul.matrix.fixed_splits > 0;
  std::byte* rings = block_shared + own_team * (blockDim.x / 32) * ring.bytes;
  const Shared own_ring = shared_address(rings) + warp * ring.bytes;

  // For experts, it is the tile in the first of them until the choice is known.
  int matrix_tile = first_tile - (kFollowsRouter ? rank * spread.expert_tiles : 0);
  using Weights = WeightStream<Kind, Tiles, OneWord>;
  Weights weights(matmul.matrix, matrix_tile, first_unit, spread.step, kEights == 1 ? rows : 8);
  const int choice = first_row * matmul.routing.chosen + rank;
  const float weight = kSumsExperts ? __ldcg(matmul.routing.weights + choice) : 1;
  if constexpr (kRouted) {
    const int expert = kSumsExperts ? __ldcg(matmul.routing.tickets + choice)
                                    : choose_for_both(matmul.routing, first_row, rank, spread.input_ready);
    const int skipped = uniform(expert) * spread.expert_tiles;
    matrix_tile += skipped;
    weights.skip_tiles(matmul.matrix, skipped);
  }
  if (first_tile >= spread.tiles) return;
  const int early = min(ring.stages, units);
#pragma unroll 1
  for (int i = 0; i < early; ++i) weights.fetch_next(own_ring + i * ring.stage_bytes);
  if (kFollowsRouter) let_next_start();
  const float* bias = matmul.output.bias != nullptr ? matmul.output.bias + matrix_tile * kTileRows : nullptr;
  OutputColumns<Tiles, kEights == 1 ? 1 : 4> output(matmul, kSumsExperts ? nullptr : bias, first_tile,
                                                    first_row, rows, spread.stride);
  float sums[Tiles][kEights][4] = {};
  const float expert_bias = rounds_experts && bias != nullptr ? bias[lane % (Tiles * kTileRows)] : 0;
  if (kSumsExperts && !rounds_experts && bias != nullptr && sharer == 0) {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i)
      sums[i / 2][0][i % 2 * 2] = bias[lane / 4 + 8 * i] / shortfall_of(Kind);
  }
  const int columns = matmul.matrix.columns;
  LineCopier<Rows> input(
      matmul.input + int64_t{kSumsExperts ? choice : first_row} * columns + first_unit * kUnitColumns,
      columns);
  const int input_step = uniform(spread.step * kUnitColumns);
  const auto fetch_input = [&](Shared stage) { input.fetch_next(stage + Weights::kBytes, rows, input_step); };

  constexpr bool kAdds = Its == Role::adds;
  std::byte* addend = block_shared + spread.addend_at + own_team * rows * Tiles * kAddendTileBytes;

  if constexpr (kAdds) {
    await_flag(matmul.input_done);
  } else if (!spread.input_ready) {
    await_previous();
  }
#pragma unroll 1
  for (int i = 0; i < ring.stages; ++i) {
    if (i < early) fetch_input(own_ring + i * ring.stage_bytes);
    end_copy_group();
  }
  if (spread.alone && !kFollowsRouter) let_next_start();
  output.load_residual();
  std::conditional_t<Rows == 1, SingleSquares, Squares<kEights>> squares;
  const bool finishes_norm = !kRouted && matmul.input_squares != nullptr;
  if (finishes_norm) squares.load(matmul, first_row, rows, sharer, spread.sharers);
  if (kFollowsRouter) output.load_routed_factor();

  const Shared ring_end = own_ring + ring.stages * ring.stage_bytes;
  Shared stage = own_ring;
  const auto refill = [&](Shared vacant, int left) {
    if (left > ring.stages) {
      weights.fetch_next(vacant);
      fetch_input(vacant);
    } else if (kAdds && warp == 0 && left == early) {
      // The kernel before makes the addend meanwhile, so that comes after the last weights.
      await_previous();
      fetch_addend<Tiles>(matmul.addend + int64_t{first_row} * spread.stride + first_tile * kTileRows,
                          spread.stride, rows, addend);
    }
    end_copy_group();
  };
  int left = units;
  if constexpr (Its == Role::deep) {
    constexpr int kTogether = Tiles * kEights == 1 ? 4 : 2;
#pragma unroll 1
    for (; left >= kTogether; left -= kTogether) {
      ring.stages == 8 ? await_copies<8 - kTogether>() : await_copies<12 - kTogether>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        weights.multiply(stage + i * ring.stage_bytes, stage + i * ring.stage_bytes + Weights::kBytes, rows,
                         sums);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kTogether; ++i, stage += ring.stage_bytes) refill(stage, left - i);
      if (stage == ring_end) stage = own_ring;
    }
  }
#pragma unroll 1
  for (; left > 0; --left) {
    Its == Role::deep ? await_copies<0>() : await_oldest(ring.stages);
    __syncwarp();
    weights.multiply(stage, stage + Weights::kBytes, rows, sums);
    __syncwarp();
    refill(stage, left);
    stage += ring.stage_bytes;
    if (stage == ring_end) stage = own_ring;
  }

  auto* partials = reinterpret_cast<float*>(rings + warp * ring.bytes);
#pragma unroll
  for (int i = 0; i < Tiles * kEights * 4; ++i) {
    const int tile = i / (4 * kEights);
    const int eight = i / 4 % kEights;
    const int row = 8 * eight + lane % 4 * 2 + i % 2;
    const int column = tile * kTileRows + lane / 4 + i / 2 % 2 * 8;
    if (row < rows)
      partials[row * sums_stride(Tiles) + column] =
          sums[tile][eight][i % 4] * (shortfall_of(Kind) * (rounds_experts ? 1 : weight));
  }
  if (finishes_norm) squares.store(partials + Tiles * kTileRows, sums_stride(Tiles), rows);
  if (rounds_experts) output.leave_expert(partials, expert_bias, weight);
  if (kAdds) await_copies<0>();
  __syncthreads();
  if (kAdds || spread.input_ready) await_previous();
  if (__builtin_expect(rounds_experts, false)) return output.write_rounded_experts(rings, ring.bytes);
  output.template write<kAdds>(rings, ring.bytes, reinterpret_cast<const Bf16*>(addend));
}

/// A block takes eight rows, and its warps stand for those of a team.
__global__ void factors_kernel(const __grid_constant__ Matmul matmul, int all_rows, float* factors) {
  __shared__ float parts[kMostFixedSplits][8];
  let_next_start();
  await_previous();
  const int first_row = 8 * blockIdx.x;
  const int rows = min(all_rows - first_row, 8);
  Squares<1> squares;
  squares.load(matmul, first_row, rows, threadIdx.x / 32, matmul.matrix.fixed_splits);
  squares.store(parts[threadIdx.x / 32], 1, rows);
  __syncthreads();
  if (threadIdx.x >= rows) return;
  float sum = 0;
  for (int warp = 0; warp < matmul.matrix.fixed_splits; ++warp) sum += parts[warp][threadIdx.x];
  factors[first_row + threadIdx.x] = norm_factor(matmul.input_norm, sum);
}

template <Codes Kind, int Tiles, int Rows, Role Its, bool OneWord = false>
void launch_matmul(const Queue& queue, const Matmul& matmul, int rows, const MatmulShape& shape,
                   bool input_ready) {
  const Matrix& matrix = matmul.matrix;
  const int sharers = shape.warps / (matmul.sums_experts() ? matmul.routing.chosen : 1);
  const Ring ring = Ring::of(matrix, matmul.routed() ? 1 : rows, shape);
  const int ring_bytes = shape.teams * shape.warps * ring.bytes;
  const int addend_bytes =
      matmul.addend != nullptr ? shape.teams * std::min(rows, shape.rows) * Tiles * kAddendTileBytes : 0;
  const Spread spread{.ring = ring,
                      .rows = rows,
                      .row_blocks = ceil_div(rows, shape.rows),
                      .tiles = matmul.outputs() / kTileRows,
                      .sharers = sharers,
                      .step = matrix.fixed_splits > 0 ? 1 : sharers,
                      .units = matrix.units() / sharers,
                      .longer = matrix.units() % sharers,
                      .expert_tiles = matmul.routed() ? matrix.rows / kTileRows / matmul.routing.experts : 0,
                      .stride = matmul.stride(),
                      .addend_at = ring_bytes,
                      .alone = shape.alone,
                      .input_ready = input_ready};
  int blocks = ceil_div(spread.tiles / Tiles * spread.row_blocks, shape.teams);
  int least_bytes = shape.alone ? queue.shared_bytes / 2 + 1024 : 0;
  // The experts' first matmul takes every multiprocessor, and leaves room on each for one block of the
  // second.
  if (Its == Role::follows_router) blocks = shape.alone ? queue.multiprocessors : blocks + 1;
  if (Its == Role::sums_experts && blocks * rows <= queue.multiprocessors)
    least_bytes = queue.shared_bytes / 4 + 1024;
  launch<matmul_kernel<Kind, Tiles, Rows, Its, OneWord>>(
      queue, dim3(blocks, matmul.routed() ? rows : 1), dim3(32 * shape.warps, shape.teams),
      std::max(least_bytes, ring_bytes + addend_bytes), matmul, spread);
}

/// For few input rows, the usual formats have kernels that read fewer scales.
template <Codes Kind, int Tiles, int Rows, Role Its>
auto narrow_launcher_for(const Matrix& matrix) {
  constexpr bool kIsUsual = Kind == Codes::int4 || Kind == Codes::fp4;
  return matrix.scale_words == 1 ? launch_matmul<Kind, Tiles, Rows, Its, kIsUsual>
                                 : launch_matmul<Kind, Tiles, Rows, Its>;
}

template <Codes Kind, int Tiles, Role Its>
auto launcher_for(const Matrix& matrix, int rows) {
  if (rows == 1) return narrow_launcher_for<Kind, Tiles, 1, Its>(matrix);
  if (rows <= 8) return narrow_launcher_for<Kind, Tiles, 8, Its>(matrix);
  if (rows <= 16) return launch_matmul<Kind, Tiles, 16, Its>;
  return rows <= 32 ? launch_matmul<Kind, Tiles, 32, Its> : launch_matmul<Kind, Tiles, 64, Its>;
}

template <Codes Kind>
auto launcher_for(const Matmul& matmul, int rows, const MatmulShape& shape) {
  const Matrix& matrix = matmul.matrix;
  if (matmul.sums_experts())
    return shape.tiles == 1 ? narrow_launcher_for<Kind, 1, 1, Role::sums_experts>(matrix)
                            : narrow_launcher_for<Kind, 2, 1, Role::sums_experts>(matrix);
  if (matmul.routed()) return narrow_launcher_for<Kind, 2, 1, Role::follows_router>(matrix);
  if constexpr (Kind == Codes::bf16) {
    if (matmul.addend != nullptr && shape.tiles == 1) return launcher_for<Kind, 1, Role::adds>(matrix, rows);
  }
  if (matmul.addend != nullptr) return launcher_for<Kind, 2, Role::adds>(matrix, rows);
  if constexpr (Kind == Codes::bf16) {
    if (shape.stages > 6)
      return shape.tiles == 1 ? launcher_for<Kind, 1, Role::deep>(matrix, rows)
                              : launcher_for<Kind, 2, Role::deep>(matrix, rows);
    if (shape.tiles == 1) return launcher_for<Kind, 1, Role::plain>(matrix, rows);
  }
  return launcher_for<Kind, 2, Role::plain>(matrix, rows);
}

}  // namespace

int shared_bytes_of(const Matrix& matrix, int rows, const MatmulShape& shape) {
  return shape.teams * shape.warps * Ring::of(matrix, rows, shape).bytes +
         kMostChosen * static_cast<int>(sizeof(int32_t));
}

void find_factors(const Queue& queue, const Matmul& matmul, int rows, float* factors) {
  launch<factors_kernel>(queue, ceil_div(rows, 8), 32 * matmul.matrix.fixed_splits, 0, matmul, rows, factors);
}

void multiply(const Queue& queue, const Matmul& matmul, int rows, const MatmulShape& shape,
              bool input_ready) {
  with_codes(matmul.matrix, [&]<Codes Kind>() {
    launcher_for<Kind>(matmul, std::min(rows, shape.rows), shape)(queue, matmul, rows, shape, input_ready);
  });
}

}  // namespace ingot::cuda
