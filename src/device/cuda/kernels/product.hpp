// Products of a few rows with a matrix, where reading the weights is the cost.
#pragma once

#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {

/// `input * matrix^T`, passed to `output`.
///
/// A norm between two products takes no kernel of its own. The first writes `x * weight` to `narrow`, and the
/// sum of squares of every 16 columns of `x` to `squares`; the second divides its results by their root mean.
struct Product {
  Matrix matrix;
  const Bf16* input = nullptr;  // [rows, matrix.columns]
  bool gated = false;  // the output is activation(gate) * up, half as wide, and goes to `narrow` alone
  Activation activation = Activation::silu;
  RowOutput output;          // without an inner norm, and with an f32 residual
  float* squares = nullptr;  // [rows, matrix.rows / 16]; set with `output.norm`
  const float* input_squares = nullptr;
  Norm input_norm;  // that `input_squares` belongs to

  /// The output can hold the bare product.
  bool in_place() const { return !gated && output.residual.wide == nullptr; }
};

/// How a product is spread over the GPU.
struct ProductShape {
  int tiles = 1;   // of 16 matrix rows, in a block: 2, or for bf16 also 1
  int warps = 4;   // which share out the columns: an even number, at most 16, or 8 beyond 16 input rows
  int stages = 2;  // units that each warp has on their way: 2, 3, 4 or 6
};

/// The shared memory that a block of this shape takes.
int shared_bytes_of(const Matrix& matrix, int rows, const ProductShape& shape);

ProductShape choose_shape(const Queue& queue, const Matrix& matrix, int rows);

void multiply(const Queue& queue, const Product& product, int rows, const ProductShape& shape);

}  // namespace ingot::cuda
