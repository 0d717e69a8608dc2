// A plan's weights as MLX arrays, in the layout in which they are stored.
#pragma once

#include <deque>
#include <map>

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// Weights of one format, stacked so that one product serves them all.
struct Matrix {
  WeightFormat format;
  Arrays arrays;  // the values, or the codes, the scales, and any offsets or factors

  /// `x * matrix^T`, in the type of `x`.
  mx::array multiply(const mx::array& x) const;
  /// Likewise, multiplied and returned in `type`.
  mx::array multiply_in(FloatType type, const mx::array& x) const;
  /// The matrix is `count` experts, one below the other. `x` is [..., rows, in], and `experts` has the one
  /// for each of its matrices; the leading axes broadcast.
  mx::array multiply_by_experts(const mx::array& x, const mx::array& experts, int count, bool sorted) const;
  mx::array rows(const mx::array& indices) const;
};

/// Floats, in the type of the activations unless another was asked for.
using Vector = std::optional<mx::array>;

/// Notes what a program asks for, and reads it all in `load`. What it hands out is empty until then.
class Weights {
 public:
  Weights(FloatType activations, FloatType cache) : activations_(activations), cache_(cache) {}

  const Matrix* matrix(const std::vector<WeightPtr>& parts);
  /// A row of `width` floats, or zeros if `weight` is null.
  struct Piece {
    WeightPtr weight;
    int width = 0;
  };
  /// The pieces side by side. It stays empty if none has a weight.
  const Vector* vector(std::vector<Piece> pieces, std::optional<FloatType> type = std::nullopt);
  /// All the values of a weight, which may be null.
  const Vector* vector(const WeightPtr& weight, std::optional<FloatType> type = std::nullopt) {
    return vector(std::vector<Piece>{{weight, weight ? weight->rows() * weight->columns() : 0}}, type);
  }

  FloatType activations() const { return activations_; }
  FloatType cache() const { return cache_; }
  int64_t bytes() const;
  void load(int threads, const Monitor& monitor);

 private:
  struct Stack {
    std::vector<WeightPtr> parts;
    Matrix matrix;
  };
  struct Row {
    std::vector<Piece> pieces;
    FloatType type;
    Vector vector;
  };

  FloatType activations_;
  FloatType cache_;
  std::deque<Stack> stacks_;
  std::map<std::vector<WeightPtr>, const Matrix*> known_;  // of each stack's parts
  std::deque<Row> rows_;
};

}  // namespace ingot::mlx_device
