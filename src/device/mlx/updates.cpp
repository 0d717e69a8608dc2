#include "device/mlx/updates.hpp"

#include <algorithm>
#include <climits>

namespace ingot::mlx_device {

std::optional<UpdatedRows> UpdatedRows::of(const AdapterRows& sorted, int count) {
  if (sorted.rows.empty()) return std::nullopt;
  std::vector<uint32_t> adapters;
  for (const AdapterRows::Group& group : sorted.groups)
    adapters.insert(adapters.end(), sorted.groups.size() > 1 ? group.count : 1, group.adapter);
  UpdatedRows updated{RowChoice(sorted.rows), upload(adapters)};
  const auto taken = static_cast<int32_t>(sorted.rows.size());
  if (taken == count && std::ranges::is_sorted(sorted.rows)) return updated;
  std::vector<int32_t> places(count, taken);
  for (int32_t place = 0; place < taken; ++place) places[sorted.rows[place]] = place;
  updated.places = upload(places);
  return updated;
}

std::optional<Updates> Updates::of(const std::vector<Projection>& parts, int adapters, Weights& weights) {
  int outputs = 0;
  for (const Projection& part : parts) outputs += part.weight->rows();
  if (int64_t{outputs} * adapters > INT_MAX)
    fail(ErrorCode::unsupported, "the MLX device cannot hold {} adapters for {} outputs", adapters, outputs);
  std::vector<JoinedDowns> joined(adapters);
  std::vector<PlacedWeight> ups;
  int first_output = 0;
  for (const Projection& part : parts) {
    for (const LowRank& update : part.updates)
      ups.push_back(
          {update.up, update.adapter * outputs + first_output, joined[update.adapter].add(update.down)});
    first_output += part.weight->rows();
  }
  if (ups.empty()) return std::nullopt;

  const int rank = std::ranges::max(joined, {}, &JoinedDowns::rank).rank();
  std::vector<PlacedWeight> downs;
  for (int adapter = 0; adapter < adapters; ++adapter) {
    if (joined[adapter].rank() > 0) downs.push_back({joined[adapter].weight(), adapter * rank});
  }
  // Many values of `up` are too small for f16.
  const FloatType type = product_type(
      {weights.activations() == FloatType::f32 ? FloatType::f32 : FloatType::bf16}, /*experts=*/true);
  const Weight& base = *parts.front().weight;
  Updates updates;
  updates.down_ =
      weights.matrix({assembled(base.name(), adapters * rank, base.columns(), type, std::move(downs))});
  updates.up_ = weights.matrix({assembled(base.name(), adapters * outputs, rank, type, std::move(ups))});
  updates.adapters_ = adapters;
  return updates;
}

mx::array Updates::operator()(const mx::array& x, const UpdatedRows& updated) const {
  const auto count = static_cast<int>(updated.adapters.size());
  const mx::array taken = mx::astype(updated.rows.of(x), dtype_of(down_->format.type));
  mx::array y = mx::unflatten(taken, 0, {count, -1});
  for (const Matrix* matrix : {down_, up_})
    y = matrix->multiply_by_experts(y, updated.adapters, adapters_, /*sorted=*/count > 1);
  y = mx::astype(mx::flatten(y, 0, 1), x.dtype());
  if (!updated.places) return y;
  return mx::take(mx::concatenate({y, mx::zeros({1, y.shape(1)}, y.dtype())}, 0), *updated.places, 0);
}

}  // namespace ingot::mlx_device
