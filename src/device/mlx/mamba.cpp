// Arrays here are [sequences, key heads, the value heads of each or 1, tokens, size], in f32.
#include "device/mlx/mamba.hpp"

#include <mlx/fast.h>

#include <algorithm>
#include <cmath>

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// Inputs: a, decay_bias.
Arrays time_steps(const Arrays& in) {
  return {mx::logaddexp(mx::astype(in[0], mx::float32) + in[1], mx::array(0.0F))};
}

/// Inputs: state, log decay, values as a column, keys.
Arrays updated_state(const Arrays& in) {
  return {in[0] * mx::exp(in[1]) + in[2] * in[3]};
}

/// Inputs: z, x.
Arrays gated_in_f32(const Arrays& in) {
  const mx::array z = mx::astype(in[0], mx::float32);
  return {z * mx::sigmoid(z) * in[1]};
}

mx::array turned(const mx::array& x) {
  return mx::swapaxes(x, 3, 4);
}

/// The results of some tokens, and the state after them, which is [..., value_size, key_size]. The values are
/// already multiplied by their time steps.
Arrays scan(const mx::array& queries, const mx::array& keys, const mx::array& values,
            const mx::array& log_decays, const mx::array& state) {
  const int tokens = queries.shape(3);
  if (tokens == 1) {
    const mx::array after = fused(updated_state, {state, log_decays, turned(values), keys});
    return {mx::matmul(queries, turned(after)), after};
  }
  // The bound keeps the differences of these sums exact enough.
  const mx::array since_start = mx::cumsum(mx::maximum(log_decays, mx::array(-100.0F)), 3);
  const mx::array whole = narrow(since_start, 3, tokens - 1, 1);
  const mx::array between = mx::where(mx::tri(tokens, tokens, 0, mx::bool_),
                                      since_start - turned(since_start), mx::array(-INFINITY));
  return {mx::matmul(mx::matmul(queries, turned(keys)) * mx::exp(between), values) +
              mx::exp(since_start) * mx::matmul(queries, turned(state)),
          mx::exp(whole) * state + mx::matmul(turned(values * mx::exp(whole - since_start)), keys)};
}

}  // namespace

Mamba::Mamba(const op::Mamba& op, Weights& weights)
    : layer_(op.recurrence.state),
      sizes_(op.recurrence.shape),
      convolve_(op.recurrence.convolution, layer_, weights),
      decay_log_(weights.vector(op.recurrence.decay_log, FloatType::f32)),
      decay_bias_(weights.vector(op.recurrence.decay_bias, FloatType::f32)),
      skip_(weights.vector(op.skip, FloatType::f32)),
      norm_(weights.vector(op.recurrence.norm.weight, FloatType::f32)),
      epsilon_(op.recurrence.norm.epsilon) {}

mx::array Mamba::advance(const mx::array& input, const States::Run& run, States::Step& step) const {
  const int groups = sizes_.key_heads;
  const int heads = sizes_.value_heads;
  const int key_channels = groups * sizes_.key_size;
  const auto by_head = [&](const mx::array& x, int size) {
    return mx::moveaxis(mx::unflatten(x, 2, {groups, -1, size}), 1, 3);
  };
  const mx::array mixed = convolve_.activated(input, run, step);
  const mx::array values =
      by_head(narrow(mixed, 2, 2 * key_channels, heads * sizes_.value_size), sizes_.value_size);
  const mx::array times = fused(time_steps, {narrow(input, 2, input.shape(2) - heads, heads), **decay_bias_});
  const Arrays operands{by_head(narrow(mixed, 2, 0, key_channels), sizes_.key_size),
                        by_head(narrow(mixed, 2, key_channels, key_channels), sizes_.key_size),
                        values * by_head(times, 1), by_head(-mx::exp(**decay_log_) * times, 1)};
  const auto in_chunks = [&](int first, int count, mx::array state) {
    Arrays results;
    for (int done = 0; done < count; done += kScanTokens) {
      const auto own = [&](int index) {
        return narrow(operands[index], 3, first + done, std::min(kScanTokens, count - done));
      };
      const Arrays advanced = scan(own(0), own(1), own(2), own(3), state);
      results.push_back(mx::moveaxis(advanced[0], 3, 1));
      state = advanced[1];
    }
    return Arrays{mx::concatenate(std::move(results), 1), state};
  };
  return step.recur(layer_, run, {groups, heads / groups, sizes_.value_size, sizes_.key_size}, in_chunks) +
         mx::moveaxis(values, 3, 1) * mx::reshape(**skip_, {groups, -1, 1});
}

mx::array Mamba::operator()(const mx::array& input, States::Step& step) const {
  const mx::array results = step.map_runs(
      input, [&](const mx::array& rows, const States::Run& run) { return advance(rows, run, step); });
  const mx::array z = narrow(input, 1, sizes_.channels(), sizes_.value_heads * sizes_.value_size);
  const mx::array groups =
      mx::unflatten(fused(gated_in_f32, {z, mx::flatten(results, 1)}), 1, {sizes_.key_heads, -1});
  return mx::astype(mx::flatten(mx::fast::rms_norm(groups, std::nullopt, epsilon_), 1) * **norm_,
                    input.dtype());
}

}  // namespace ingot::mlx_device
