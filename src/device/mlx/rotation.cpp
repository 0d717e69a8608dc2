#include "device/mlx/rotation.hpp"

#include <mlx/fast.h>

#include <algorithm>

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// Inputs: a, b, and their weights in f32.
Arrays weighted_sum(const Arrays& in) {
  return {mx::astype(in[0] * in[2] + in[1] * in[3], in[0].dtype())};
}

}  // namespace

mx::array apply_rope(const mx::array& x, const mx::array& angles) {
  const int axis = static_cast<int>(x.ndim()) - 1;
  const int pairs = angles.shape(-1);
  const mx::array a = narrow(x, axis, 0, pairs);
  const mx::array b = narrow(x, axis, pairs, pairs);
  const mx::array cosines = mx::cos(angles);
  const mx::array sines = mx::sin(angles);
  Arrays parts{fused(weighted_sum, {a, b, cosines, -sines}), fused(weighted_sum, {b, a, cosines, sines})};
  if (const int rest = x.shape(-1) - 2 * pairs; rest > 0) parts.push_back(narrow(x, axis, 2 * pairs, rest));
  return mx::concatenate(std::move(parts), axis);
}

Places::Places(const std::vector<Segment>& segments) : times(0) {
  std::vector<int32_t> firsts;
  std::vector<int32_t> triples;
  std::vector<int32_t> longs;
  bool equal = true;
  for (const Segment& segment : segments) {
    for (int row = 0; row < segment.length; ++row) {
      const Place place = segment.place(row);
      firsts.push_back(place[0]);
      longs.push_back(segment.is_long ? 1 : 0);
      triples.insert(triples.end(), place.begin(), place.end());
      equal = equal && place[1] == place[0] && place[2] == place[0];
    }
  }
  times = upload(firsts);
  if (!equal) all = upload(triples, {times.shape(0), 3});
  if (std::ranges::any_of(segments, &Segment::is_long)) are_long = upload(longs, {times.shape(0), 1});
}

Rotation::Rotation(const Rope& rope, int head_size) : rope_(rope) {
  if (rope.frequencies.empty()) return;
  std::vector<float> periods;
  for (const float frequency : rope.frequencies) periods.push_back(1 / frequency);
  periods_ = upload(periods);
  if (rope.magnitude == 1) return;
  std::vector<float> magnitudes(2 * periods.size(), rope.magnitude);
  magnitudes.resize(head_size, 1);
  magnitudes_ = upload(magnitudes);
}

mx::array Rotation::operator()(const mx::array& x, const Places& places) const {
  if (!periods_) return x;
  mx::array rotated = x;
  const bool has_axes = places.all && !rope_.axes.empty();
  // MLX's CUDA kernel cannot be launched for many rows of so few frequencies.
  if (has_axes || places.are_long || rope_.frequencies.size() < 16) {
    const mx::array own =
        has_axes ? mx::take(*places.all, upload(rope_.axes), 1) : mx::expand_dims(places.times, 1);
    mx::array frequencies = upload(rope_.frequencies);
    if (places.are_long)
      frequencies = mx::where(*places.are_long, upload(rope_.frequencies_for(true)), frequencies);
    rotated = apply_rope(x, mx::expand_dims(own * frequencies, 1));
  } else {
    // MLX takes an offset for each sequence, so every row passes for one.
    const int channels = 2 * periods_->shape(0);
    rotated = mx::squeeze(
        mx::fast::rope(mx::expand_dims(x, 2), channels, false, std::nullopt, 1, places.times, periods_), 2);
  }
  return magnitudes_ ? scaled(rotated, *magnitudes_) : rotated;
}

}  // namespace ingot::mlx_device
