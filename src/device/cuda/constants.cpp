#include "device/cuda/constants.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/widening.hpp"

namespace ingot::cuda {
namespace {

/// Whether every integer layout that has enough bits holds it.
bool is_plain_integer(const WeightFormat& format) {
  return format.group >= 32 && (format.affine() || format.codec == Codec::centred);
}

Matrix integer_layout(int bits, int group) {
  if (bits == 2) return {.codes = Codes::int2, .scale_words = 4};
  return {.codes = bits <= 4   ? Codes::int4
                   : bits == 5 ? Codes::int5
                               : Codes::int8,
          .scale_words = group < 64 ? 2 : 1};
}

/// The layout that holds these weights' rows together. Where they need different codes, that is the widest
/// integers if all are quantized, and else bf16.
Matrix common_layout(const std::vector<const Weight*>& weights) {
  Matrix common = layout_of(weights[0]->format());
  bool is_uniform = true;
  int bits = 0;
  int group = INT32_MAX;
  for (const Weight* weight : weights) {
    const WeightFormat& format = weight->format();
    const Matrix own = layout_of(format);
    if (!own.quantized()) return {};
    is_uniform &= own.codes == common.codes;
    common.scale_words = std::max(common.scale_words, own.scale_words);
    common.row_scaled &= own.row_scaled;
    bits = std::max(bits, is_plain_integer(format) ? format.bits : 8);
    group = std::min(group, is_plain_integer(format) ? format.group : 32);
  }
  if (is_uniform) return common;
  return weights[0]->columns() % 32 == 0 ? integer_layout(bits, group) : Matrix{};
}

std::vector<const Weight*> weights_of(const std::vector<PlacedProjection>& parts) {
  std::vector<const Weight*> weights;
  for (const PlacedProjection& part : parts) weights.push_back(part.first.weight.get());
  return weights;
}

/// Whether the weight's codes can be packed into the matrix without widening them first.
bool fits_into(const Matrix& matrix, const Weight& weight) {
  return !matrix.quantized() || layout_of(weight.format()).codes == matrix.codes ||
         is_plain_integer(weight.format());
}

}  // namespace

Matrix unplaced_matrix(const std::vector<PlacedProjection>& parts, int rows) {
  const std::vector<const Weight*> weights = weights_of(parts);
  Matrix matrix = common_layout(weights);
  if (!std::ranges::all_of(weights, [&](const Weight* weight) { return fits_into(matrix, *weight); }))
    matrix = {};
  matrix.rows = rows;
  matrix.columns = padded(weights[0]->columns());
  return matrix;
}

Matrix layout_of(const WeightFormat& format) {
  if (!format.quantized()) return {};
  if (format.affine() || is_plain_integer(format)) return integer_layout(format.bits, format.group);
  const Codes codes = format.codec == Codec::iq4 ? Codes::iq4
                      : format.bits <= 4         ? Codes::fp4
                      : format.bits == 6         ? Codes::centred6
                                                 : Codes::fp8;
  return {.codes = codes, .scale_words = format.group < 32 ? 2 : 1, .row_scaled = format.row_scaled};
}

Matrix Constants::matrix(const std::vector<PlacedProjection>& parts, int rows) {
  const std::vector<const Weight*> weights = weights_of(parts);
  const auto [entry, fresh] =
      matrices_.try_emplace({weights, parts[0].second.alternating}, common_layout(weights));
  Matrix& matrix = entry->second;
  if (fresh) {
    matrix.rows = rows;
    matrix.columns = padded(weights[0]->columns());
    matrix.data = arena_.take(matrix.bytes());
    std::vector<Part> placed;
    for (const auto& [projection, placement] : parts) {
      const bool fits = fits_into(matrix, *projection.weight);
      placed.push_back({fits ? projection.weight : in_8_bits(projection.weight), placement});
    }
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

LowRanks Constants::updates(const std::vector<PlacedProjection>& parts, const Matrix& matrix, int adapters) {
  LowRanks all{.parts = static_cast<int>(parts.size())};
  std::vector<LowRankPart> table((adapters + 1) * parts.size());
  for (int index = 0; index < all.parts; ++index) {
    const auto& [projection, placement] = parts[index];
    const int end = index + 1 < all.parts ? parts[index + 1].second.first : matrix.rows;
    const int rows = placement.alternating ? matrix.rows / 2 : end - placement.first;
    all.most_rows = std::max(all.most_rows, rows);
    for (int adapter = 0; adapter <= adapters; ++adapter)
      table[adapter * all.parts + index] = {.rows = rows, .placement = placement};
    for (const LowRank& update : projection.updates) {
      LowRankPart& part = table[(update.adapter + 1) * all.parts + index];
      part.rank = round_up(update.down->rows(), kRankStep);
      part.down = plain_matrix(update.down, part.rank, matrix.columns);
      part.up = plain_matrix(update.up, round_up(rows, kUpRowStep), part.rank);
      all.most_rank = std::max(all.most_rank, part.rank);
    }
  }
  if (all.most_rank == 0) return {};
  auto* to = arena_.take<LowRankPart>(std::ssize(table));
  contents_.low_ranks.emplace_back(to, std::move(table));
  all.table = to;
  return all;
}

const Bf16* Constants::plain_matrix(const WeightPtr& weight, int rows, int columns) {
  Matrix matrix{.rows = rows, .columns = columns};
  matrix.data = arena_.take(matrix.bytes());
  contents_.matrices.emplace_back(matrix, std::vector<Part>{{weight, {}}});
  return reinterpret_cast<const Bf16*>(matrix.data);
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
