#include "model/binder.hpp"

namespace ingot {

RmsNorm Binder::norm(const std::string& module, int width, float epsilon) {
  return {vectors_.emplace_back(source_.vector(module + ".weight", width, 1)), epsilon};
}

Projection Binder::projection(const std::string& module, int outputs, int inputs, bool has_bias) {
  return with_bias(source_.matrix(module, outputs, inputs, nullptr), has_bias);
}

Projection Binder::projection(const std::string& module, int outputs, const RmsNorm& norm, bool has_bias) {
  return with_bias(source_.matrix(module, outputs, norm.weight->columns(), norm.weight), has_bias);
}

bool Binder::can_tie(const std::string& head, const std::string& embedding) {
  return !source_.has_own_values(head, embedding);
}

Projection Binder::with_bias(WeightPtr weight, bool has_bias) {
  if (!has_bias) return {std::move(weight)};
  vectors_.push_back(source_.vector(module_of(*weight) + ".bias", weight->rows(), 0));
  return {std::move(weight), vectors_.back()};
}

}  // namespace ingot
