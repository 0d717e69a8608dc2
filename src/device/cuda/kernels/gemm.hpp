// Matmuls of many rows on Hopper, dense or grouped by expert, with the weights read as they are packed.
#pragma once

#include <optional>

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/fp8.hpp"

namespace ingot::cuda {

/// A block multiplies this many matrix rows by at most `kGemmInputRows` rows of the input at a time.
constexpr int kGemmMatrixRows = 256;
/// The tensor cores take the input rows in multiples of this.
constexpr int kGemmRowStep = 32;

/// `input * matrix^T + bias`.
struct Gemm {
  Matrix matrix;
  const Bf16* input = nullptr;     // [rows, matrix.columns]
  Fp8Rows rounded;                 // if set, it is read in place of `input`
  const float* factors = nullptr;  // if set, each row of the input still lacks its own
  const Bf16* addend = nullptr;    // as in `Matmul`, and never with `rounded`
  const float* bias = nullptr;
  bool gated = false;  // as in `Matmul`
  Activation activation = Activation::silu;
  float limit = 0;
  float soft_cap = 0;    // only with `f32`, which is only for a dense matmul
  float* f32 = nullptr;  // one of the two receives the output
  Bf16* bf16 = nullptr;
  int skipped = 0;  // as in `Matmul`
  /// If it has experts, this is one of the two matmuls of `Experts`: the first if `gated`.
  Routing routing;

  constexpr bool routed() const { return routing.experts > 0; }
  constexpr bool gathers() const { return routed() && gated; }
  constexpr bool scatters() const { return routed() && !gated; }
  constexpr const void* lines() const {
    return rounded.codes != nullptr ? static_cast<const void*>(rounded.codes) : input;
  }
  constexpr int input_rows(int rows) const { return scatters() ? rows * routing.chosen : rows; }
  /// The matrix rows that one input row meets.
  constexpr int outputs() const { return routed() ? matrix.rows / routing.experts : matrix.rows; }
};

/// How a dense matmul is cut into tasks.
struct GemmShape {
  int input_rows = kGemmInputRows;
  /// Split-K: the columns are cut into this many parts, and each input row gives as many consecutive output
  /// rows, which are still to be summed. There is then no bias, addend, factors or gate. It is 1 or the
  /// matrix's fixed splits, if it has any.
  int splits = 1;
};

/// The shape that ends soonest, or none if cuBLASLt is faster, even on an expanded matrix.
std::optional<GemmShape> choose_gemm_shape(const Queue& queue, const Matrix& matrix, bool gated, int rows,
                                           int most_splits);

/// Likewise where the matrix has fixed splits. If tasks may take one each, their sums are f32.
GemmShape choose_fixed_gemm_shape(const Queue& queue, const Matrix& matrix, int rows, bool may_split);

/// Needs `Queue::wgmma`.
void multiply_by_wgmma(const Queue& queue, const Gemm& gemm, int rows, const GemmShape& shape = {});

}  // namespace ingot::cuda
