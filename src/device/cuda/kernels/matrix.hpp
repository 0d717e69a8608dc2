// How weights lie on the GPU, and the kernels that write and read that layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/weight.hpp"
#include "device/cuda/driver.hpp"

namespace ingot::cuda {

using Bf16 = uint16_t;

/// Matrices and values are padded with zeros to a multiple of this, so that no kernel has a ragged edge.
constexpr int kPadding = 64;
constexpr int kTileRows = 16;
constexpr int kUnitColumns = 64;
constexpr int kCellColumns = 16;

/// A bf16 matrix is row-major, as cuBLASLt reads it. A quantized one is [tile of 16 rows][unit of 64
/// columns], and a unit is its codes, [row][cell of 16 columns], followed by [row][scales_per_unit] pairs of
/// a bf16 scale and offset. A cell is what one lane feeds to the tensor cores; `cell.cuh` has its order.
/// Codes are centred on zero, which keeps the offsets small and their rounding harmless.
struct Matrix {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  int bits = 16;            // 4, 8, or 16 for bf16
  int scales_per_unit = 0;  // 0 for bf16, 2 for groups of 32, else 1

  constexpr int units() const { return columns / kUnitColumns; }
  constexpr int unit_bytes() const { return kTileRows * (kUnitColumns * bits / 8 + 4 * scales_per_unit); }
  constexpr int64_t bytes() const { return int64_t{rows / kTileRows} * units() * unit_bytes(); }
};

/// Where the rows of a weight go in a matrix. A gate and its up projection alternate in runs of eight.
struct RowPlacement {
  int first = 0;
  bool alternating = false;

  constexpr int operator()(int row) const { return first + (alternating ? row / 8 * 16 + row % 8 : row); }
};

/// Rows of a weight on the GPU, as `WeightRows` has them. Without `data`, random values are made instead.
struct SourceRows {
  WeightFormat format;
  int first = 0;
  int count = 0;
  int columns = 0;
  const std::byte* data = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* offsets = nullptr;
  float spread = 0;  // of the random values
};

void pack_rows(const Queue& queue, const SourceRows& source, const Matrix& matrix, RowPlacement placement);

/// Writes rows [first, first + count) of a quantized matrix as row-major bf16. Both are whole tiles.
void expand_rows(const Queue& queue, const Matrix& matrix, int first, int count, Bf16* out);

/// A negative token t stands for `last_samples[-1 - t]`. This is a step's first kernel, and no later one
/// starts before all earlier work is complete.
void embed(const Queue& queue, const Matrix& table, const int32_t* tokens, const int32_t* last_samples,
           int rows, float* out);

}  // namespace ingot::cuda
