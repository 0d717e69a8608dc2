// Weights that rearrange other weights as they are read, and so take no memory and no time to make.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/weight.hpp"

namespace ingot {

/// Of every `period` rows of `source`, the `count` from `first` on. It works on any format.
WeightPtr select_rows(WeightPtr source, int period, int first, int count);

/// The same for the values of one row of floats.
WeightPtr select_columns(const WeightPtr& source, int period, int first, int count);

/// From row `first` on, the rows are runs of `length`, and in each set of `order.size()` runs, run i becomes
/// that which was `order[i]`. It works on any format.
WeightPtr reorder_rows(WeightPtr source, int first, int length, std::vector<int> order);

/// Likewise for each row, which is one such set. It is refused if a run would split a group.
WeightPtr reorder_columns(WeightPtr source, std::vector<int> order);

/// With its floats, or its scales and offsets, rounded to another type.
WeightPtr retyped(WeightPtr source, FloatType type);

/// Matrices of one width, one below the other. They are refused if their formats differ.
WeightPtr stack_rows(std::string name, std::vector<WeightPtr> parts);

/// A matrix of floats, of which `compute` gives so many rows from a first one.
WeightPtr computed_rows(std::string name, int rows, int columns, FloatType type,
                        std::function<std::vector<float>(int first, int count)> compute);

/// A weight, and where its first value lies in a larger matrix.
struct PlacedWeight {
  WeightPtr weight;
  int row = 0;
  int column = 0;
};

/// A matrix of floats that has zeros wherever it has none of the `parts`.
WeightPtr assembled(std::string name, int rows, int columns, FloatType type, std::vector<PlacedWeight> parts);

/// A small array of floats that `compute` gives, row after row, whenever it is read.
WeightPtr computed(std::string name, int rows, int columns, FloatType type,
                   std::function<std::vector<float>()> compute);

/// `rows` rows of floats, each of which `remake` writes, over zeros, from its equal share of `source`.
WeightPtr remade_rows(const WeightPtr& source, int rows, int columns, FloatType type,
                      std::function<void(const float* in, float* out)> remake);

/// `source * factor + offset`, for a small array of floats.
WeightPtr adjusted(const WeightPtr& source, float factor, float offset, FloatType type = FloatType::f32);

/// `value` everywhere.
WeightPtr constant(std::string name, int rows, int columns, float value, FloatType type = FloatType::f32);

/// One row of a transposed matrix needs all of the stored one. So the views that a transposer makes share the
/// last few matrices that were read, and reading in order reads each once.
class Transposer {
 public:
  Transposer();

  /// For `count` matrices one below the other: each of them transposed. Quantized ones become `in_8_bits`.
  WeightPtr transposed(WeightPtr source, int count) const;

 private:
  class Recent;
  class View;

  std::shared_ptr<Recent> recent_;
};

}  // namespace ingot
