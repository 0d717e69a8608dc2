// What the packers' formats have in common: codes, and a scale for each block of them.
#pragma once

#include <functional>
#include <span>

#include "checkpoint/tensor_store.hpp"

namespace ingot {

/// Gives `count` rows from the `first` on.
template <class T>
using RowReader = std::function<std::vector<T>(int first, int count)>;

/// A number for each group of columns, in each row of a matrix. The last group may be short.
struct GroupValues {
  RowReader<float> read;  // [count, groups]
  int group = 0;          // columns
  FloatType type = FloatType::f32;
  RowReader<std::byte> as_fp8;  // set if each row has its own, stored as E4M3
};

/// A matrix whose values are `(code - zero) * scale * factor`.
struct ScaledCodes {
  enum class Kind : uint8_t { integer, fp4, fp8 };

  std::string name;
  Shape shape;
  Kind kind = Kind::integer;
  int bits = 0;
  RowReader<std::byte> codes;  // as in `WeightRows::data`, but a row may be padded
  GroupValues scales;
  RowReader<float> zeros;    // laid out as the scales are; empty if all are 0
  RowReader<float> factors;  // one for each row; empty if all are 1
  /// The group of each column, where groups are scattered. Otherwise empty.
  std::function<std::vector<int32_t>()> column_groups;
};

/// NVFP4, and integers in runs of 32 columns or more, keep their codes. Any other matrix is rounded to 8
/// bits.
WeightPtr weight_of(ScaledCodes matrix);
/// Its values, rounded to `type`.
WeightPtr floats_of(ScaledCodes matrix, FloatType type);

/// The length of the blocks that cut `extent` into `count`: one of `likely`, or else a power of two. It is 0
/// if there is none.
int block_length(int64_t extent, int64_t count, std::span<const int> likely);

/// From a tensor that has a row for each row of the matrix.
GroupValues row_values(const Tensor& tensor, int group);

/// From a tensor with a value for the whole of `matrix`, or for each matrix of a stack, each row or each
/// block. A byte stands for a power of two.
GroupValues take_block_values(TensorStore& store, const std::string& name, const Shape& matrix,
                              std::span<const int> likely_blocks = {});

/// The matrix `name` from a tensor of FP8 codes, or of FP4 codes that are packed in bytes or words.
ScaledCodes take_float_codes(TensorStore& store, const std::string& name, const Shape& shape,
                             const std::string& codes, GroupValues scales);

/// Gives each row `factor(value)`, for the value that the tensor `name` has for it or for its matrix.
void apply_global_scale(TensorStore& store, const std::string& name, float (*factor)(float),
                        ScaledCodes& matrix);

}  // namespace ingot
