#include "model/binder.hpp"

namespace ingot {

WeightPtr Binder::table(const std::string& module, int rows, int columns) {
  return source_.matrix(module, rows, columns);
}

Projection Binder::projection(const std::string& module, int outputs, int inputs, bool has_bias) {
  Projection projection{source_.matrix(module, outputs, inputs)};
  if (has_bias) projection.bias = vectors_.emplace_back(source_.vector(module + ".bias", outputs, 0));
  return projection;
}

RmsNorm Binder::norm(const std::string& module, int width, float epsilon) {
  return {vectors_.emplace_back(source_.vector(module + ".weight", width, 1)), epsilon};
}

Projection Binder::head(const std::string& module, const WeightPtr& embedding, bool tied) {
  if (tied && !source_.has_own_values(module, module_of(*embedding))) return {embedding};
  return projection(module, embedding->rows(), embedding->columns());
}

}  // namespace ingot
