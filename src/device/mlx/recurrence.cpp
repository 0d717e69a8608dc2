#include "device/mlx/recurrence.hpp"

#include <mlx/fast.h>

#include <cmath>
#include <cstring>

#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"
#include "device/mlx/delta_rule.hpp"
#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {
namespace {

mx::array allocate_slots(mx::Shape shape, mx::Dtype type) {
  mx::array slots = allocate(std::move(shape), type);
  const size_t bytes = slots.nbytes() / slots.shape(0);
  std::memset(slots.data<std::byte>() + slots.nbytes() - bytes, 0, bytes);
  return slots;
}

Arrays silu(const Arrays& in) {
  const mx::array x = mx::astype(in[0], mx::float32);
  return {x * mx::sigmoid(x)};
}

/// Inputs: a, decay_log, decay_bias.
Arrays log_decays(const Arrays& in) {
  return {-mx::exp(in[1]) * mx::logaddexp(in[0] + in[2], mx::array(0.0F))};
}

}  // namespace

int64_t States::slot_bytes(const Plan& plan, FloatType activations) {
  int64_t bytes = 0;
  for (const RecurrentState& state : plan.states) {
    if (state.history_rows < 1)
      fail(ErrorCode::unsupported, "the mlx device needs a convolution of at least 2 taps");
    bytes += state.history_values() * size_of(activations) + 4 * state.matrix_values();
  }
  return bytes;
}

States::States(const Plan& plan, int slots, FloatType activations) : slots_(slots) {
  for (const RecurrentState& state : plan.states) {
    layers_.push_back({allocate_slots({slots + 1, state.history_rows, state.channels}, dtype_of(activations)),
                       allocate_slots({slots + 1, state.heads, state.rows, state.columns}, mx::float32)});
  }
}

States::Step States::begin(const Batch& batch) const {
  Step step;
  if (layers_.empty()) return step;
  for (const Arrays& layer : layers_) {
    step.before.push_back({alias(layer[0]), alias(layer[1])});
    step.written.push_back({alias(layer[0]), alias(layer[1])});
  }
  int row = 0;
  for (auto segment = batch.segments.begin(); segment != batch.segments.end();) {
    const int tokens = segment->length;
    std::vector<int32_t> in;
    std::vector<int32_t> out;
    do {
      in.push_back(segment->state_in == kFreshState ? slots_ : segment->state_in);
      out.push_back(segment->state_out);
      ++segment;
    } while (segment != batch.segments.end() && tokens == 1 && segment->length == 1);
    const auto sequences = static_cast<int>(in.size());
    step.runs.push_back({row, sequences, tokens, RowChoice(in), upload(out)});
    row += sequences * tokens;
  }
  return step;
}

void States::check_in_place(const Step& step) const {
  for (size_t layer = 0; layer < layers_.size(); ++layer)
    check_same_buffers(step.written[layer], layers_[layer]);
}

GatedDelta::GatedDelta(const op::GatedDelta& op, Weights& weights)
    : layer_(op.state),
      sizes_(op.shape),
      convolution_(weights.vector(op.convolution)),
      decay_log_(weights.vector(op.decay_log, FloatType::f32)),
      decay_bias_(weights.vector(op.decay_bias, FloatType::f32)),
      norm_(weights.vector(op.norm.weight, FloatType::f32)),
      epsilon_(op.norm.epsilon) {}

mx::array GatedDelta::advance(const mx::array& input, mx::array& history, mx::array& state) const {
  const int channels = sizes_.channels();
  const int heads = sizes_.value_heads;
  const mx::array window = mx::concatenate({history, narrow(input, 2, 0, channels)}, 1);
  history = narrow(window, 1, input.shape(1), sizes_.taps - 1);
  const mx::array filters = mx::reshape(**convolution_, {channels, sizes_.taps, 1});
  const mx::array mixed = fused(silu, {mx::conv1d(window, filters, 1, 0, 1, channels)});

  const auto by_head = [](const mx::array& x, int width) {
    return mx::swapaxes(mx::unflatten(x, 2, {-1, width}), 1, 2);
  };
  const int key_channels = 2 * sizes_.key_heads * sizes_.key_size;
  const auto size = static_cast<float>(sizes_.key_size);
  // With this epsilon, an RMS norm is the unit length times sqrt(size).
  const mx::array normed = mx::fast::rms_norm(by_head(narrow(mixed, 2, 0, key_channels), sizes_.key_size),
                                              std::nullopt, 1e-6F / size);
  const Arrays shared = mx::split(mx::repeat(normed, heads / sizes_.key_heads, 1), 2, 1);
  const mx::array b = narrow(input, 2, input.shape(2) - 2 * heads, heads);
  const mx::array a = narrow(input, 2, input.shape(2) - heads, heads);
  const mx::array result = run_delta_rule(
      {.queries = shared[0] / size,
       .keys = shared[1] / std::sqrt(size),
       .values = by_head(narrow(mixed, 2, key_channels, channels - key_channels), sizes_.value_size),
       .rates = by_head(mx::sigmoid(mx::astype(b, mx::float32)), 1),
       .log_decays = by_head(fused(log_decays, {a, **decay_log_, **decay_bias_}), 1)},
      state);
  return mx::flatten(mx::swapaxes(result, 1, 2), 0, 1);
}

mx::array GatedDelta::operator()(const mx::array& input, States::Step& step) const {
  Arrays results;
  for (const States::Run& run : step.runs) {
    Arrays own{run.in.of(step.before[layer_][0]), run.in.of(step.before[layer_][1])};
    // The slot may also be the one written. One token has read it before its new state exists; a chunk's
    // results might not have, so it reads a copy.
    if (run.tokens > 1) own[1] = own[1] + 0.0F;
    const mx::array rows = narrow(input, 0, run.first_row, run.sequences * run.tokens);
    results.push_back(advance(mx::unflatten(rows, 0, {run.sequences, run.tokens}), own[0], own[1]));
    Arrays& slots = step.written[layer_];
    for (int i = 0; i < 2; ++i) slots[i] = mx::scatter(slots[i], run.out, mx::expand_dims(own[i], 1), 0);
  }
  mx::array result = mx::concatenate(results, 0);
  if (*norm_) result = mx::fast::rms_norm(result, *norm_, epsilon_);
  const mx::array z = narrow(input, 1, sizes_.channels(), sizes_.value_heads * sizes_.value_size);
  return gated(Activation::silu, z, mx::flatten(result, 1, 2));
}

}  // namespace ingot::mlx_device
