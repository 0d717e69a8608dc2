#pragma once

#include <map>

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// A projection and where its rows go.
using PlacedProjection = std::pair<Projection, RowPlacement>;

/// Gives weights their places on the device, and lists them for the upload.
class Constants {
 public:
  explicit Constants(Layout& layout) : arena_(layout.weights), contents_(layout.contents) {}

  /// The weights of `parts` as one matrix. The same parts give the same matrix again.
  Matrix matrix(const std::vector<PlacedProjection>& parts, int rows);
  /// Their biases as one vector, or null if they have none.
  const float* bias(const std::vector<PlacedProjection>& parts, int rows);
  /// What adapters add to them.
  LowRanks updates(const std::vector<PlacedProjection>& parts, const Matrix& matrix, int adapters);
  const float* floats(std::vector<float> values, std::vector<Part> parts = {});
  /// Padded with zeros. Null for a null weight.
  const float* vector(const WeightPtr& weight, RowPlacement placement = {});
  Norm norm(const RmsNorm& norm);
  Norm norm(const op::LayerNorm& op);

 private:
  /// In bf16, padded with zeros to these sizes.
  const Bf16* plain_matrix(const WeightPtr& weight, int rows, int columns);

  Arena& arena_;
  Contents& contents_;
  std::map<std::pair<std::vector<const Weight*>, bool>, Matrix> matrices_;
};

/// What `Constants::matrix` would give, without a place, for parts that are packed as they are stored.
Matrix unplaced_matrix(const std::vector<PlacedProjection>& parts, int rows);

/// Its codes and scale words.
Matrix layout_of(const WeightFormat& format);

}  // namespace ingot::cuda
