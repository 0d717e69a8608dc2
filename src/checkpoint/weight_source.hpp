// Where a model's weights come from: a checkpoint's files, or nowhere.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/json_object.hpp"
#include "checkpoint/quantizer.hpp"
#include "checkpoint/weight.hpp"

namespace ingot {

/// Hands out weights by name. One that is missing, or of another shape or an unknown type, is refused.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// `module`.weight, with its scales and offsets if it has any. `input_gain` is as for `quantized`.
  virtual WeightPtr matrix(const std::string& module, int rows, int columns, const WeightPtr& input_gain) = 0;
  /// A norm's weight or a bias, as one row. `typical` is the value that it has in a fresh model.
  virtual WeightPtr vector(const std::string& name, int size, float typical) = 0;
  /// Whether the matrix `module` is stored, with other values than `original`. If it is a mere copy, it
  /// counts as used.
  virtual bool has_own_values(const std::string& module, const std::string& original) = 0;
  /// The names of the tensors that nothing has asked for.
  virtual std::vector<std::string> unused() const = 0;
};

std::unique_ptr<WeightSource> open_checkpoint(const std::filesystem::path& folder, const JsonObject& config,
                                              QuantizeTo target);

/// Random weights, in the formats that the config and `target` ask for.
std::unique_ptr<WeightSource> make_random_source(const JsonObject& config, QuantizeTo target);

}  // namespace ingot
