// A thread writes 16 columns of a row. In a matrix, they are the same word of each of a unit's four cells.
#include "device/cuda/kernels/cell.cuh"
#include "device/cuda/kernels/f16.cuh"
#include "device/cuda/kernels/fp8.hpp"
#include "device/cuda/kernels/run.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kScaledRows = 16;  // by a block

/// Two codes, in bytes 1 and 3. `factor` takes the largest code to 1.75, so that an f16 has a code's
/// exponent. The conversion instruction is not used, as sm_89 runs the code for sm_80.
__device__ uint32_t round_pair(uint32_t pair, float factor) {
  const float2 values = split_pair(pair);
  const uint32_t halves = make_f16_pair(values.x * factor, values.y * factor);
  const uint32_t rounded = (halves & 0x7fff7fff) + 0x003f003f + (halves >> 7 & 0x00010001);
  return (halves & 0x80008000) | (rounded << 1 & 0x7f007f00);
}

struct Piece {
  uint4 first;
  uint4 second;

  __device__ static Piece load(const Bf16* row, int columns, int index) {
    return 16 * index < columns ? reinterpret_cast<const Piece*>(row)[index] : Piece{};
  }

  /// The bits of the largest size. NaN is above all.
  __device__ uint32_t largest() const {
    uint32_t most = 0;
#pragma unroll
    for (const uint32_t pair : {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w})
      most = __vmaxu2(most, pair & 0x7fff7fff);
    return max(most << 16, most & 0xffff0000);
  }

  __device__ uint4 codes(float factor) const {
    const auto word = [&](uint32_t a, uint32_t b) {
      return __byte_perm(round_pair(a, factor), round_pair(b, factor), 0x7351);
    };
    return {word(first.x, second.x), word(first.y, second.y), word(first.z, second.z),
            word(first.w, second.w)};
  }
};

/// A block a row. A thread keeps its first piece in registers, and reads any others twice.
__global__ void __launch_bounds__(1024) round_kernel(const Bf16* input, int columns, Fp8Rows out) {
  let_next_start();
  await_previous();
  const Bf16* row = input + int64_t{blockIdx.x} * columns;
  const int pieces = Fp8Rows::stride(columns) / 16;
  const Piece first = Piece::load(row, columns, threadIdx.x);
  uint32_t largest = first.largest();
  for (int i = threadIdx.x + blockDim.x; i < pieces; i += blockDim.x)
    largest = max(largest, Piece::load(row, columns, i).largest());
  largest = over_block(largest, [](uint32_t x) { return __reduce_max_sync(kWholeWarp, x); });
  const uint32_t exponent = max((largest + 0x1fffff) >> 23, 16U) - 8;  // 448 is 1.75 * 2^8
  if (threadIdx.x == 0) out.exponents[blockIdx.x] = exponent >= 247 ? 255 : exponent;
  const float factor = __uint_as_float((246 - min(exponent, 246U)) << 23);
  auto* to = reinterpret_cast<uint4*>(out.codes) + int64_t{blockIdx.x} * pieces;
  if (threadIdx.x < pieces) to[threadIdx.x] = first.codes(factor);
  for (int i = threadIdx.x + blockDim.x; i < pieces; i += blockDim.x)
    to[i] = Piece::load(row, columns, i).codes(factor);
}

/// A block takes four units of a tile.
__global__ void expand_fp8_kernel(Matrix matrix, int first, uint8_t* out) {
  let_next_start();
  const int row = static_cast<int>(blockIdx.y * kTileRows + threadIdx.x / 16);
  const int index = static_cast<int>(blockIdx.x * 16 + threadIdx.x % 16);
  const int pieces = Fp8Rows::stride(matrix.columns) / 16;
  uint4 codes{};
  if (16 * index < matrix.columns) {
    const std::byte* unit = unit_of(matrix, first + row, 16 * index);
    const auto* words =
        reinterpret_cast<const uint32_t*>(unit + codes_offset(Codes::fp8, row % kTileRows, 0)) + index % 4;
    codes = {words[0], words[4], words[8], words[12]};
  }
  await_previous();
  if (index < pieces) reinterpret_cast<uint4*>(out)[int64_t{row} * pieces + index] = codes;
}

__global__ void scale_kernel(Matrix matrix, const uint8_t* exponents, int rows, Bf16* matmul) {
  let_next_start();
  const int column = min(static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * 8, matrix.rows);
  Run scales;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    scales.values[i] =
        column < matrix.rows ? fp8_row_scale(unit_of(matrix, column, 0), column % kTileRows + i) : 0;
  await_previous();
  if (column == matrix.rows) return;
  const int first = static_cast<int>(blockIdx.x) * kScaledRows;
#pragma unroll 4
  for (int row = first; row < min(first + kScaledRows, rows); ++row) {
    Bf16* at = matmul + int64_t{row} * matrix.rows + column;
    Run run = Run::load(at);
    run.multiply(scales, __uint_as_float(exponents[row] << 23));
    run.store(at);
  }
}

}  // namespace

void round_to_fp8(const Queue& queue, const Bf16* input, int rows, int columns, const Fp8Rows& out) {
  launch<round_kernel>(queue, rows, std::min(round_up(columns / 16, 32), 1024), 0, input, columns, out);
}

void expand_fp8_rows(const Queue& queue, const Matrix& matrix, int first, int count, uint8_t* out) {
  launch<expand_fp8_kernel>(queue, dim3(ceil_div(matrix.units(), 4), count / kTileRows), kThreads, 0, matrix,
                            first, out);
}

void scale_fp8_matmul(const Queue& queue, const Matrix& matrix, const Fp8Rows& input, int rows,
                      Bf16* matmul) {
  launch<scale_kernel>(queue, dim3(ceil_div(rows, kScaledRows), ceil_div(matrix.rows, 8 * kThreads)),
                       kThreads, 0, matrix, input.exponents, rows, matmul);
}

}  // namespace ingot::cuda
