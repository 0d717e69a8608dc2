// A plan's weights as MLX arrays, in the layout in which they are stored.
#pragma once

#include <deque>

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// Weights of one format, stacked so that one product serves them all.
struct Matrix {
  WeightFormat format;
  Arrays arrays;  // the values, or the codes, scales and offsets

  /// `x * matrix^T`, in the type of `x`.
  mx::array multiply(const mx::array& x) const;
  mx::array rows(const mx::array& indices) const;
};

/// Floats in the type of the activations.
using Vector = std::optional<mx::array>;

/// Notes what a program asks for, and reads it all in `load`. What it hands out is empty until then.
class Weights {
 public:
  explicit Weights(FloatType activations) : activations_(activations) {}

  const Matrix* matrix(const std::vector<WeightPtr>& parts);
  /// A row of `width` floats, or zeros if `weight` is null.
  struct Piece {
    WeightPtr weight;
    int width = 0;
  };
  /// The pieces side by side. It stays empty if none has a weight.
  const Vector* vector(std::vector<Piece> pieces);

  int64_t bytes() const;
  void load(int threads, const Monitor& monitor);

 private:
  struct Stack {
    std::vector<WeightPtr> parts;
    Matrix matrix;
  };
  struct Row {
    std::vector<Piece> pieces;
    Vector vector;
  };

  FloatType activations_;
  std::deque<Stack> stacks_;
  std::deque<Row> rows_;
};

}  // namespace ingot::mlx_device
