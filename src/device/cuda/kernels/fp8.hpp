// The operands of matmuls on FP8 tensor cores, which take matrices that are `row_scaled`.
#pragma once

#include "device/cuda/kernels/matrix.hpp"

namespace ingot::cuda {

/// Row-major E4M3 codes, with a power of two for each row. Each 16 columns have the order in which
/// the tensor cores see a matrix's when each lane feeds them a cell as it is stored.
struct Fp8Rows {
  uint8_t* codes = nullptr;
  uint8_t* exponents = nullptr;  // biased by 127; 255 for a row that is not finite

  /// Rows are padded with zeros to pairs of units.
  static constexpr int stride(int columns) { return round_up(columns, 2 * kUnitColumns); }
};

void round_to_fp8(const Queue& queue, const Bf16* input, int rows, int columns, const Fp8Rows& out);

/// Writes the codes of rows [first, first + count) of a matrix as `Fp8Rows` has them.
void expand_fp8_rows(const Queue& queue, const Matrix& matrix, int first, int count, uint8_t* out);

/// Multiplies the result of a matmul of bare codes by the scales of the input's rows and of the matrix's.
void scale_fp8_matmul(const Queue& queue, const Matrix& matrix, const Fp8Rows& input, int rows, Bf16* matmul);

}  // namespace ingot::cuda
