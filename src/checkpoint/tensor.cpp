#include "checkpoint/tensor.hpp"

#include "base/encodings.hpp"

namespace ingot {

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + printable(text) + "]";
}

int64_t count_values(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

int count_rows(const Shape& shape) {
  return static_cast<int>(count_values(with_columns(shape, 1)));
}

Shape with_columns(Shape shape, int64_t columns) {
  shape.back() = columns;
  return shape;
}

const char* dtype_of(FloatType type) {
  if (type == FloatType::f32) return "F32";
  return type == FloatType::f16 ? "F16" : "BF16";
}

std::optional<FloatType> float_type_of(const Tensor& tensor) {
  for (const FloatType type : {FloatType::f32, FloatType::f16, FloatType::bf16}) {
    if (tensor.dtype == dtype_of(type)) return type;
  }
  return std::nullopt;
}

}  // namespace ingot
