#include "device/mlx/gated_delta.hpp"

#include <mlx/fast.h>

#include <cmath>

#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// Inputs: a, decay_log, decay_bias.
Arrays decays(const Arrays& in) {
  return {mx::exp(-mx::exp(in[1]) * mx::logaddexp(in[0] + in[2], mx::array(0.0F)))};
}

Arrays rates(const Arrays& in) {
  return {mx::sigmoid(mx::astype(in[0], mx::float32))};
}

}  // namespace

GatedDelta::GatedDelta(const op::GatedDelta& op, Weights& weights)
    : layer_(op.state),
      sizes_(op.shape),
      convolve_(op.convolution, op.state, weights),
      decay_log_(weights.vector(op.decay_log, FloatType::f32)),
      decay_bias_(weights.vector(op.decay_bias, FloatType::f32)),
      norm_(weights.vector(op.norm.weight, FloatType::f32)),
      epsilon_(op.norm.epsilon),
      gate_(op.gate),
      query_weight_(upload(std::vector(sizes_.key_size, 1 / static_cast<float>(sizes_.key_size)))),
      key_weight_(upload(std::vector(sizes_.key_size, 1 / std::sqrt(static_cast<float>(sizes_.key_size))))) {}

mx::array GatedDelta::advance(const mx::array& input, const States::Run& run, States::Step& step) const {
  const int heads = sizes_.value_heads;
  const mx::array mixed = convolve_.activated(input, run, step);

  const int key_channels = sizes_.key_heads * sizes_.key_size;
  const auto normed = [&](int first, const mx::array& weight) {
    const mx::array x = mx::unflatten(narrow(mixed, 2, first, key_channels), 2, {-1, sizes_.key_size});
    // With this epsilon, an RMS norm is the unit length times sqrt(key_size).
    return mx::fast::rms_norm(x, weight, 1e-6F / static_cast<float>(sizes_.key_size));
  };
  const mx::array values = narrow(mixed, 2, 2 * key_channels, heads * sizes_.value_size);
  const mx::array b = narrow(input, 2, input.shape(2) - 2 * heads, heads);
  const mx::array a = narrow(input, 2, input.shape(2) - heads, heads);
  const Arrays operands{normed(0, query_weight_), normed(key_channels, key_weight_),
                        mx::unflatten(values, 2, {heads, -1}),
                        fused(decays, {a, **decay_log_, **decay_bias_}), fused(rates, {b})};

  return step.recur(layer_, run, {heads, sizes_.value_size, sizes_.key_size},
                    [&](int first, int count, const mx::array& state) {
                      const auto own = [&](int index) { return narrow(operands[index], 1, first, count); };
                      return mx::fast::gated_delta_update(own(0), own(1), own(2), own(3), own(4), state);
                    });
}

mx::array GatedDelta::operator()(const mx::array& input, States::Step& step) const {
  mx::array result = step.map_runs(
      input, [&](const mx::array& rows, const States::Run& run) { return advance(rows, run, step); });
  if (*norm_) result = mx::fast::rms_norm(result, *norm_, epsilon_);
  const mx::array z = narrow(input, 1, sizes_.channels(), sizes_.value_heads * sizes_.value_size);
  return gated(gate_, z, mx::flatten(result, 1, 2));
}

}  // namespace ingot::mlx_device
