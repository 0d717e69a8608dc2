#include "device/mlx/streams.hpp"

#include <cmath>

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// Inputs: gates, x.
Arrays passed_in_f32(const Arrays& in) {
  return {mx::sigmoid(mx::astype(in[0], mx::float32)) * in[1]};
}

/// Inputs: x, y, logits.
Arrays injected(const Arrays& in) {
  return {mx::astype(in[0] + 2.0F * mx::sigmoid(mx::astype(in[2], mx::float32)) * in[1], in[0].dtype())};
}

/// Inputs: scores, y.
Arrays matched(const Arrays& in) {
  const mx::array root = mx::sign(in[0]) * mx::sqrt(mx::maximum(mx::abs(in[0]), mx::array(1e-6F)));
  return {mx::astype(mx::sigmoid(root) * in[1], in[1].dtype())};
}

mx::array by_stream(const mx::array& x, int streams) {
  return mx::unflatten(x, 1, {streams, -1});
}

}  // namespace

mx::array on_streams(const op::ReadStreams& op, const Arrays& inputs) {
  return mx::astype(mx::sum(by_stream(fused(passed_in_f32, inputs), op.streams), 1), inputs[1].dtype());
}

mx::array on_streams(const op::WriteStreams& op, const Arrays& inputs) {
  const mx::array logits = narrow(inputs[2], 1, inputs[2].shape(1) - op.streams, op.streams);
  return mx::flatten(fused(injected, {by_stream(inputs[0], op.streams), mx::expand_dims(inputs[1], 1),
                                      mx::expand_dims(logits, 2)}),
                     1, 2);
}

mx::array on_streams(const op::MatchStreams& op, const Arrays& inputs) {
  const mx::array products = by_stream(mx::astype(inputs[0], mx::float32) * inputs[1], op.streams);
  const mx::array scores = mx::sum(products, 2, true) / std::sqrt(static_cast<float>(inputs[2].shape(1)));
  return mx::flatten(fused(matched, {scores, mx::expand_dims(inputs[2], 1)}), 1, 2);
}

}  // namespace ingot::mlx_device
