// Matmuls of a few rows with a matrix, where reading the weights is the cost.
#pragma once

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/low_rank.hpp"

namespace ingot::cuda {

/// `input * matrix^T`, passed to `output`.
///
/// A norm between two matmuls takes no kernel of its own. The first writes `x * weight` to `bf16`, and the
/// sum of squares of every 16 columns of `x` to `squares`; the second divides its results by their root mean.
struct Matmul {
  Matrix matrix;
  const Bf16* input = nullptr;  // [rows, matrix.columns]
  /// The output is activation(gate) * up, and goes to `bf16` alone. It is half as wide, unless that is relu.
  bool gated = false;
  Activation activation = Activation::silu;
  float limit = 0;           // of the activation
  RowOutput output;          // without an inner norm, and with an f32 residual
  int skipped = 0;           // columns of the output that other matmuls fill, if it is bf16 and in place
  float* squares = nullptr;  // [rows, matrix.rows / 16]; set with `output.norm`
  const float* input_squares = nullptr;
  Norm input_norm;           // that `input_squares` belongs to
  float* factors = nullptr;  // if set, receives what `input_squares` give for each row
  /// If it has experts, the matrix is theirs and a block takes one input row. The first matmul of two chooses
  /// its experts, and leaves them in `tickets`. If `gated`, the output is those of the chosen experts side by
  /// side. Otherwise the input is, and the result is their weighted sum.
  Routing routing;
  const float* routed_factors = nullptr;  // of the input rows: the router's `factors`
  LowRanks updates;
  /// [rows, stride()]: what `updates` give, if a row of the step has an adapter. It joins the bare result.
  const Bf16* addend = nullptr;
  /// With an addend: the kernel before, which makes that, sets this to 1 once all else is complete.
  const int32_t* input_done = nullptr;

  constexpr bool routed() const { return routing.experts > 0; }
  constexpr bool sums_experts() const { return routed() && !gated; }
  /// The matrix rows that teams share out.
  constexpr int outputs() const {
    return routed() ? matrix.rows / routing.experts * (gated ? routing.chosen : 1) : matrix.rows;
  }
  /// From one row of results to the next, before any gate.
  constexpr int stride() const { return outputs() + skipped; }
  /// Whether some of the bf16 rows that start here are its results.
  bool writes(const Bf16* rows) const { return output.bf16 >= rows && output.bf16 < rows + stride(); }
  /// The output can hold the matmul's bare result.
  bool in_place() const { return !gated && output.residual.f32 == nullptr && output.norm.weight == nullptr; }
};

constexpr int kMostBlockRows = 64;

/// How a matmul is spread over the GPU.
struct MatmulShape {
  int tiles = 1;  // of 16 matrix rows, for a team: 2, or for bf16 and a sum of experts also 1
  /// In a team. They share out the columns: at most 16, or 8 beyond 16 input rows. In a sum
  /// of experts, each has as many, and they are at most 32.
  int warps = 4;
  int stages = 2;  // units that each warp has on their way: 2, 3, 4 or 6, or for dense bf16 also 8 or 12
  int teams = 1;   // in a block
  /// No two blocks share a multiprocessor. Blocks that start while earlier kernels still run would otherwise
  /// pile up wherever there is room first. The next kernel then starts only once this one's input is
  /// complete.
  bool alone = false;
  int rows = kMostBlockRows;  // of the input, in a block: or 16 or 32. More take further blocks.
};

/// The shared memory that a block of this shape takes.
int shared_bytes_of(const Matrix& matrix, int rows, const MatmulShape& shape);

MatmulShape choose_shape(const Queue& gpu, const Matmul& matmul, int rows);

constexpr int kMostFixedSplits = 8;
/// The `Matrix::fixed_splits` that suit a matmul at any number of rows.
int choose_splits(const Queue& queue, const Matmul& matmul);

/// Writes what `multiply` would take from `input_squares` for each row, where the splits are fixed.
void find_factors(const Queue& queue, const Matmul& matmul, int rows, float* factors);

/// In a block, by the registers that they take.
constexpr int most_warps(int tiles, int rows) {
  return tiles * ceil_div(rows, 8) <= 2 ? 32 : rows <= 16 ? 16 : 8;
}

/// `input_ready` promises that all it reads was complete before it could start, so that it may
/// run beside the previous kernel.
void multiply(const Queue& queue, const Matmul& matmul, int rows, const MatmulShape& shape,
              bool input_ready = false);

}  // namespace ingot::cuda
