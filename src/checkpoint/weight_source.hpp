// Where a model's weights come from: a checkpoint's files, or nowhere.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_field.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"

namespace ingot {

class StoredFormats;

/// Hands out weights by name. One that is missing, or of another shape or an unknown type, is refused.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// Whether there is such a tensor; of any shape, if `shape` is empty.
  virtual bool has(const std::string& name, const Shape& shape) const = 0;
  /// A matrix, or a stack of them, with `shape.back()` values in a row. A name that ends in ".weight" may be
  /// quantized as MLX does it, and one that ends in "_blocks" is MXFP4 as gpt-oss is published. `spread` is
  /// the standard deviation of its values in a fresh model.
  virtual WeightPtr matrix(const std::string& name, const Shape& shape, float spread) = 0;
  /// A norm's weight, a bias or the like, as one row. `typical` is the value that it has in a fresh model.
  virtual WeightPtr vector(const std::string& name, const Shape& shape, float typical) = 0;
  /// So many integers of 64 bits, if they are stored and cost no request to read. They count as used.
  virtual std::optional<std::vector<int64_t>> integers(const std::string& /*name*/, int64_t /*count*/) {
    return std::nullopt;
  }
  /// Whether the matrix `module` is stored, with other values than `original`. If it is a mere copy, it
  /// counts as used.
  virtual bool has_own_values(const std::string& module, const std::string& original) = 0;
  /// Counts every tensor whose name starts so as used.
  virtual void ignore(const std::string& prefix) = 0;
  /// The names of the tensors that nothing has asked for.
  virtual std::vector<std::string> unused() const = 0;
  /// The tensors that have not been handed out, those that only count as used among them.
  virtual Tensors not_handed_out() const = 0;
  /// For each weight that is read in another format than it is stored in, by its name: the stored one.
  virtual std::map<std::string, std::string> stored_types() const { return {}; }
};

/// `origin` is for messages.
std::unique_ptr<WeightSource> make_stored_source(std::string origin, StoredFormats formats, Tensors tensors);

/// Random weights, in the formats that the config gives. It has whatever it is asked for.
std::unique_ptr<WeightSource> make_random_source(const JsonField& config);

}  // namespace ingot
