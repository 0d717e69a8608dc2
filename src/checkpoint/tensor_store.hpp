#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"

namespace ingot {

/// A checkpoint's tensors by name, and which of them have found a use. An error names the tensor.
class TensorStore {
 public:
  /// `origin` is for messages.
  TensorStore(std::string origin, Tensors tensors);

  const std::string& origin() const { return origin_; }
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  const Tensor& find(const std::string& name) const;
  FloatType float_type(const std::string& name) const;
  void expect_dtype(const std::string& name, const char* dtype) const;
  /// `problem` follows the name, as in "is missing".
  [[noreturn]] void refuse(const std::string& name, std::string_view problem) const;

  /// Hands out a tensor that must have this shape. `format` is for the message.
  const Tensor& take(const std::string& name, const Shape& shape, const WeightFormat& format = {});
  /// Counts a tensor as used, if there is one.
  void ignore(const std::string& name) { unused_.erase(name); }
  void ignore_prefix(const std::string& prefix);

  std::vector<std::string> unused() const { return {unused_.begin(), unused_.end()}; }
  Tensors not_handed_out() const;

 private:
  std::string origin_;
  Tensors tensors_;
  std::set<std::string> unused_;
  std::set<const Tensor*> taken_;  // of `tensors_`
};

/// Rows [first, first + count) of a tensor that is seen as `rows` rows.
std::vector<std::byte> read_rows(const Tensor& tensor, int64_t rows, int first, int count);

/// Tensors that are laid out as `WeightRows` is. `scales` and `offsets` are empty where the format has none.
WeightPtr stored_weight(std::string name, const Shape& shape, WeightFormat format, Tensor data,
                        Tensor scales = {}, Tensor offsets = {});

}  // namespace ingot
