#include "device/cuda/constants.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/widening.hpp"

namespace ingot::cuda {
namespace {

Matrix layout_of(const WeightFormat& stored) {
  const WeightFormat format = widened(stored);
  if (!format.quantized()) return {};
  if (format.affine())
    return {.codes = format.bits <= 4 ? Codes::int4 : Codes::int8, .scale_words = format.group < 64 ? 2 : 1};
  return {.codes = format.bits == 4 ? Codes::fp4 : Codes::fp8,
          .scale_words = format.group < 32 ? 2 : 1,
          .row_scaled = format.row_scaled};
}

}  // namespace

Matrix common_layout(const std::vector<const Weight*>& weights) {
  Matrix common = layout_of(weights[0]->format());
  for (const Weight* weight : weights) {
    const Matrix own = layout_of(weight->format());
    if (own.codes != common.codes) {
      if (!is_affine(own.codes) || !is_affine(common.codes)) return {};
      common.codes = Codes::int8;
    }
    common.scale_words = std::max(common.scale_words, own.scale_words);
    common.row_scaled &= own.row_scaled;
  }
  return common;
}

Matrix Constants::matrix(const std::vector<PlacedProjection>& parts, int rows) {
  std::vector<const Weight*> weights;
  std::vector<Part> placed;
  for (const auto& [projection, placement] : parts) {
    weights.push_back(projection.weight.get());
    placed.push_back({widened(projection.weight), placement});
  }
  const auto [entry, fresh] =
      matrices_.try_emplace({weights, placed[0].placement.alternating}, common_layout(weights));
  Matrix& matrix = entry->second;
  if (fresh) {
    matrix.rows = rows;
    matrix.columns = padded(weights[0]->columns());
    matrix.data = arena_.take(matrix.bytes());
    contents_.matrices.emplace_back(matrix, std::move(placed));
  }
  return matrix;
}

const float* Constants::bias(const std::vector<PlacedProjection>& parts, int rows) {
  std::vector<Part> biases;
  for (const auto& [projection, placement] : parts) {
    if (projection.bias) biases.push_back({projection.bias, placement});
  }
  return biases.empty() ? nullptr : floats(std::vector<float>(rows), std::move(biases));
}

const float* Constants::floats(std::vector<float> values, std::vector<Part> parts) {
  auto* to = arena_.take<float>(std::ssize(values));
  contents_.floats.push_back({to, std::move(values), std::move(parts)});
  return to;
}

const float* Constants::vector(const WeightPtr& weight, RowPlacement placement) {
  if (!weight) return nullptr;
  return floats(std::vector<float>(padded(weight->rows() * weight->columns())), {{weight, placement}});
}

Norm Constants::norm(const RmsNorm& norm) {
  if (!norm.weight) return {};
  const int width = norm.weight->columns();
  if (width > kWidestNorm)
    fail(ErrorCode::unsupported, "CUDA norms at most {} values, not {}", kWidestNorm, width);
  return {vector(norm.weight), width, norm.epsilon};
}

Norm Constants::norm(const op::LayerNorm& op) {
  Norm result = norm(RmsNorm{op.weight, op.epsilon});
  result.bias = vector(op.bias);
  return result;
}

}  // namespace ingot::cuda
