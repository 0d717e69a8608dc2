// A team of warps owns a few tiles of matrix rows. Its warps take turns along the columns, each streaming
// weights and inputs through a ring of its own in shared memory, so that the main loop has no block-wide
// barrier. The rings fill with weights before the previous kernel has ended. The weights are the tensor
// cores' 16-row operand and the input rows their 8-column one.
#include <algorithm>

#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/matmul.hpp"
#include "device/cuda/kernels/weight_stream.cuh"

namespace ingot::cuda {
namespace {

constexpr int kHeaderBytes = kMostBlockRows * sizeof(float);  // the factor of each input row

/// The floats from one input row's partial sums to the next. The 4 keeps their stores off each other's banks.
constexpr int sums_stride(int tiles) {
  return tiles * kTileRows + 4;
}

/// A stage is the weights of one unit, tile after tile, and then a line of each input row.
struct Ring {
  int stages;
  int stage_bytes;
  int bytes;  // also holds the warp's partial sums at the end

  static Ring of(const Matrix& matrix, int rows, const MatmulShape& shape) {
    const int block_rows = std::min(rows, shape.rows);
    const int stage_bytes = shape.tiles * matrix.unit_bytes() + block_rows * kLineBytes;
    const int sums_bytes = block_rows * sums_stride(shape.tiles) * static_cast<int>(sizeof(float));
    return {shape.stages, stage_bytes, std::max(shape.stages * stage_bytes, sums_bytes)};
  }
};

__device__ void await_oldest(int stages) {
  if (stages == 6) {
    await_copies<5>();
  } else if (stages == 4) {
    await_copies<3>();
  } else if (stages == 3) {
    await_copies<2>();
  } else {
    await_copies<1>();
  }
}

/// Finishes the norm that the previous matmul began. Eight lanes take a row.
__device__ void find_factors(const Matmul& matmul, int first_row, int rows, float* factors) {
  const int count = matmul.matrix.units();  // of float4
  for (int base = threadIdx.x / 32 * 4; base < rows; base += blockDim.x / 8) {
    const int row = min(base + static_cast<int>(threadIdx.x % 32 / 8), rows - 1);
    const auto* squares = reinterpret_cast<const float4*>(matmul.input_squares) + (first_row + row) * count;
    float sum = 0;
    for (int first = threadIdx.x % 8; first < count; first += 64) {
      float4 parts[8];  // all in flight at once
#pragma unroll
      for (int i = 0; i < 8; ++i) parts[i] = first + 8 * i < count ? squares[first + 8 * i] : float4{};
#pragma unroll
      for (const float4& part : parts) sum += (part.x + part.y) + (part.z + part.w);
    }
    sum = lane_sum<8>(sum);
    if (threadIdx.x % 8 == 0 && base + threadIdx.x % 32 / 8 < rows) {
      factors[row] = rsqrtf(sum / static_cast<float>(matmul.input_norm.width) + matmul.input_norm.epsilon);
    }
  }
}

/// One thread's column of the output. What it needs is loaded early, so that the end of the kernel does not
/// wait for memory.
template <int Tiles>
class OutputColumn {
 public:
  __device__ OutputColumn(const Matmul& matmul, int first_tile, int matrix_tile, float weight, int first_row,
                          int rows)
      : matmul_(matmul),
        scale_(matmul.output.scale * weight),
        column_(first_tile * kTileRows + threadIdx.x % kWidth),
        first_row_(first_row),
        rows_(rows) {
    if (matmul.output.bias != nullptr)
      bias_ = matmul.output.bias[matrix_tile * kTileRows + threadIdx.x % kWidth];
    if (matmul.squares != nullptr) norm_weight_ = matmul.output.norm.weight[column_];
  }

  __device__ void load_residual(int row = threadIdx.x / kWidth) {
    if (matmul_.output.residual.f32 != nullptr && row < rows_)
      residual_ = matmul_.output.residual.f32[index(row)];
  }

  __device__ void write(const std::byte* rings, int ring_bytes, const float* factors) {
    const RowOutput& out = matmul_.output;
    const int row_step = blockDim.x / kWidth;
    // The two halves of a warp may have different rows, and stay together for the shuffles.
    for (int row = threadIdx.x / kWidth; __any_sync(kWholeWarp, row < rows_); row += row_step) {
      const bool real = row < rows_;
      const float residual = residual_;
      float x = bias_;
      load_residual(row + row_step);
      if (real) {
        const std::byte* part = rings + (row * sums_stride(Tiles) + threadIdx.x % kWidth) * sizeof(float);
        float sum = 0;
#pragma unroll 4
        for (int warp = 0; warp < blockDim.x / 32; ++warp)
          sum += *reinterpret_cast<const float*>(part + warp * ring_bytes);
        x += matmul_.input_squares != nullptr ? sum * factors[row] : sum;
      }
      if (matmul_.gated) {
        const float up = __shfl_xor_sync(kWholeWarp, x, 8);
        if (real && column_ % 16 < 8)
          out.bf16[index(row) / 16 * 8 + column_ % 8] =
              make_pair(activate(matmul_.activation, x, up, matmul_.limit), 0);
        continue;
      }
      x = (soft_capped(x, out.soft_cap) + residual) * scale_;
      if (real && out.f32 != nullptr) out.f32[index(row)] = x;
      if (real && out.bf16 != nullptr) out.bf16[index(row)] = make_pair(x * norm_weight_, 0);
      if (matmul_.squares != nullptr) {
        const float squares = lane_sum<16>(x * x);
        if (real && column_ % 16 == 0) matmul_.squares[index(row) / 16] = squares;
      }
    }
  }

 private:
  static constexpr int kWidth = Tiles * kTileRows;

  __device__ uint64_t index(int row) const {
    return uint64_t{static_cast<uint32_t>(first_row_ + row)} * static_cast<uint32_t>(matmul_.stride()) +
           column_;
  }

  const Matmul& matmul_;
  float scale_;
  uint32_t column_;
  int first_row_;
  int rows_;
  float bias_ = 0;
  float norm_weight_ = 1;
  float residual_ = 0;
};

/// `Eights` is the input rows of a block, over 8. The narrowest shapes keep to 64 registers, which leaves a
/// multiprocessor room for the next kernel.
template <Codes Kind, int Tiles, int Eights, bool Routed>
__global__ void __launch_bounds__(32 * most_warps(Tiles, 8 * Eights), 1)
    matmul_kernel(const __grid_constant__ Matmul matmul, int all_rows, Ring ring, bool alone,
                  bool input_ready) {
  extern __shared__ __align__(128) std::byte block_shared[];
  // An expert's first matmul starts the second only once the router is done, so that one can load weights
  // early.
  if (Routed && matmul.gated) await_previous();
  if (!alone) let_next_start();
  const int team = blockIdx.x * blockDim.y + threadIdx.y;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int warps = blockDim.x / 32;
  // Blocks that read the same weights are neighbours, so that the later ones find them in L2.
  constexpr int kBlockRows = 8 * Eights;
  const int row_blocks = Eights > 1 ? ceil_div(all_rows, kBlockRows) : 1;
  const int first_tile = team / row_blocks * Tiles;
  if (first_tile * kTileRows >= matmul.outputs()) return;
  const int first_row = team % row_blocks * kBlockRows;
  const int rows = min(all_rows - first_row, kBlockRows);
  const int columns = matmul.matrix.columns;
  const int units = ceil_div(matmul.matrix.units() - warp, warps);  // of this warp
  std::byte* shared = block_shared + threadIdx.y * (kHeaderBytes + warps * ring.bytes);
  auto* factors = reinterpret_cast<float*>(shared);
  std::byte* own_ring = shared + kHeaderBytes + warp * ring.bytes;
  const Shared ring_address = shared_address(own_ring);

  int matrix_tile = first_tile;
  int input_row = first_row;
  float weight = 1;
  if constexpr (Routed) {
    const int expert_tiles = matmul.matrix.rows / kTileRows / matmul.routing.experts;
    const int rank = first_tile / expert_tiles;
    const Choice choice = choose(matmul.routing, 0);
    matrix_tile += (__shfl_sync(kWholeWarp, choice.expert, rank) - rank) * expert_tiles;
    if (!matmul.gated) {
      input_row = rank;
      weight = __shfl_sync(kWholeWarp, choice.weight, rank);
    }
  }
  WeightStream<Kind, Tiles> weights(matmul.matrix, matrix_tile, warp, warps);
  for (int i = 0; i < min(ring.stages, units); ++i) weights.fetch_next(ring_address + i * ring.stage_bytes);
  OutputColumn<Tiles> output(matmul, first_tile, matrix_tile, weight, first_row, rows);
  const Bf16* input =
      matmul.input + int64_t{input_row + lane / 8} * columns + warp * kUnitColumns + lane % 8 * 8;
  const auto fetch_input = [&](Shared stage) {
    fetch_lines<8 * Eights>(stage + weights.bytes(), input, columns, rows);
    input += warps * kUnitColumns;
  };

  if (!input_ready) await_previous();
  for (int i = 0; i < ring.stages; ++i) {
    if (i < units) fetch_input(ring_address + i * ring.stage_bytes);
    end_copy_group();
  }
  if (alone) let_next_start();
  output.load_residual();
  if (matmul.input_squares != nullptr) find_factors(matmul, first_row, rows, factors);

  float sums[Tiles][Eights][4] = {};
  int offset = 0;
  for (int left = units; left > 0; --left) {
    await_oldest(ring.stages);
    __syncwarp();
    weights.multiply(own_ring + offset, own_ring + offset + weights.bytes(), rows, sums);
    __syncwarp();
    if (left > ring.stages) {
      weights.fetch_next(ring_address + offset);
      fetch_input(ring_address + offset);
    }
    end_copy_group();
    offset += ring.stage_bytes;
    if (offset == ring.stages * ring.stage_bytes) offset = 0;
  }

#pragma unroll
  for (int i = 0; i < Tiles * Eights * 4; ++i) {
    const int tile = i / (4 * Eights);
    const int eight = i / 4 % Eights;
    const int row = 8 * eight + lane % 4 * 2 + i % 2;
    const int column = tile * kTileRows + lane / 4 + i / 2 % 2 * 8;
    if (row < rows)
      reinterpret_cast<float*>(own_ring)[row * sums_stride(Tiles) + column] =
          sums[tile][eight][i % 4] * shortfall_of(Kind);
  }
  __syncthreads();
  if (input_ready) await_previous();
  output.write(shared + kHeaderBytes, ring.bytes, factors);
}

template <Codes Kind, int Tiles, int Eights, bool Routed = false>
void launch_matmul(const Queue& queue, const Matmul& matmul, int rows, const MatmulShape& shape,
                   bool input_ready) {
  const int least_bytes = shape.alone ? queue.shared_bytes / 2 + 1024 : 0;
  const int teams = matmul.outputs() / (Tiles * kTileRows) * ceil_div(rows, shape.rows);
  launch<matmul_kernel<Kind, Tiles, Eights, Routed>>(
      queue, ceil_div(teams, shape.teams), dim3(32 * shape.warps, shape.teams),
      std::max(least_bytes, shared_bytes_of(matmul.matrix, rows, shape)), matmul, rows,
      Ring::of(matmul.matrix, rows, shape), shape.alone, input_ready);
}

template <Codes Kind, int Tiles>
auto launcher_for(int rows) {
  if (rows <= 8) return launch_matmul<Kind, Tiles, 1>;
  if (rows <= 16) return launch_matmul<Kind, Tiles, 2>;
  return rows <= 32 ? launch_matmul<Kind, Tiles, 4> : launch_matmul<Kind, Tiles, 8>;
}

}  // namespace

int shared_bytes_of(const Matrix& matrix, int rows, const MatmulShape& shape) {
  return shape.teams * (kHeaderBytes + shape.warps * Ring::of(matrix, rows, shape).bytes);
}

void multiply(const Queue& queue, const Matmul& matmul, int rows, const MatmulShape& shape,
              bool input_ready) {
  with_codes(matmul.matrix, [&]<Codes Kind>() {
    if (matmul.routed()) return launch_matmul<Kind, 2, 1, true>(queue, matmul, rows, shape, input_ready);
    if constexpr (Kind == Codes::bf16) {
      if (shape.tiles == 1)
        return launcher_for<Kind, 1>(std::min(rows, shape.rows))(queue, matmul, rows, shape, input_ready);
    }
    launcher_for<Kind, 2>(std::min(rows, shape.rows))(queue, matmul, rows, shape, input_ready);
  });
}

}  // namespace ingot::cuda
