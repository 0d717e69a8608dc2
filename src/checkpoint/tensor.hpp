// A tensor as it is stored: a type, a shape and a place in a file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.hpp"
#include "checkpoint/file.hpp"

namespace ingot {

using Shape = std::vector<int64_t>;

struct Tensor {
  std::string dtype;  // as safetensors spells it, such as "BF16"
  Shape shape;
  std::shared_ptr<const ByteSource> file;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
  bool from_mlx = false;  // as its file's metadata says. Loaders tell layouts and norm conventions by that.
};

using Tensors = std::map<std::string, Tensor>;

/// Such as "[512, 128]".
std::string describe(const Shape& shape);
/// The product of the extents.
int64_t count_values(const Shape& shape);
/// The product of all extents but the last.
int count_rows(const Shape& shape);
/// `shape` with another last extent.
Shape with_columns(Shape shape, int64_t columns);
const char* dtype_of(FloatType type);
std::optional<FloatType> float_type_of(const Tensor& tensor);

}  // namespace ingot
