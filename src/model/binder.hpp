#pragma once

#include <string>
#include <vector>

#include "checkpoint/weight_source.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// Binds a checkpoint's modules, such as "model.layers.0.mlp.up_proj", to the parts of a spec.
class Binder {
 public:
  explicit Binder(WeightSource& source) : source_(source) {}

  WeightPtr table(const std::string& module, int rows, int columns);
  Projection projection(const std::string& module, int outputs, int inputs, bool has_bias = false);
  RmsNorm norm(const std::string& module, int width, float epsilon);
  /// The output head. As in transformers, a stored head that differs from the embedding is used even where
  /// the config ties the two.
  Projection head(const std::string& module, const WeightPtr& embedding, bool tied);

  /// The norms and biases bound so far.
  const std::vector<WeightPtr>& vectors() const { return vectors_; }

 private:
  WeightSource& source_;
  std::vector<WeightPtr> vectors_;
};

}  // namespace ingot
