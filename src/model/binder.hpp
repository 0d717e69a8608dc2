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

  RmsNorm norm(const std::string& module, int width, float epsilon);
  Projection projection(const std::string& module, int outputs, int inputs, bool has_bias = false);
  /// A projection of what `norm` gives. Knowing the norm lets quantizing spare the inputs that it amplifies.
  Projection projection(const std::string& module, int outputs, const RmsNorm& norm, bool has_bias = false);
  /// Whether a config that ties `head` to `embedding` is to be believed. As in transformers, it is not if
  /// the checkpoint stores a head with other values.
  bool can_tie(const std::string& head, const std::string& embedding);

  /// The norms and biases bound so far.
  const std::vector<WeightPtr>& vectors() const { return vectors_; }

 private:
  Projection with_bias(WeightPtr weight, bool has_bias);

  WeightSource& source_;
  std::vector<WeightPtr> vectors_;
};

}  // namespace ingot
