#include "device/mlx/recurrence.hpp"

#include <mlx/fast.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"
#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {
namespace {

Arrays silu(const Arrays& in) {
  const mx::array x = mx::astype(in[0], mx::float32);
  return {x * mx::sigmoid(x)};
}

/// Inputs: a, decay_log, decay_bias.
Arrays decays(const Arrays& in) {
  return {mx::exp(-mx::exp(in[1]) * mx::logaddexp(in[0] + in[2], mx::array(0.0F)))};
}

Arrays rates(const Arrays& in) {
  return {mx::sigmoid(mx::astype(in[0], mx::float32))};
}

/// Where `States` keeps a slot.
int32_t index_of(StateId slot) {
  return slot - kFreshState;
}

States::Run run_of(std::span<const Segment> segments, int first_row) {
  const auto indices = [&](const auto& slot_of) {
    std::vector<int32_t> all;
    for (const Segment& segment : segments) all.push_back(index_of(slot_of(segment)));
    return all;
  };
  const int tokens = segments[0].length;
  States::Run run{first_row, static_cast<int>(segments.size()), tokens,
                  RowChoice(indices([](const Segment& segment) { return segment.state_in; }))};
  for (int row = segments[0].has_drafts ? 0 : tokens - 1; row < tokens; ++row)
    run.outs.push_back(upload(indices([&](const Segment& segment) { return segment.state_at(row); })));
  return run;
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

States::States(const Plan& plan, int slots, FloatType activations) : most_slots_(index_of(slots)) {
  for (const RecurrentState& state : plan.states) {
    layers_.push_back({mx::zeros({0, state.history_rows, state.channels}, dtype_of(activations)),
                       mx::zeros({0, static_cast<int>(state.matrix_values())}, mx::float32)});
  }
}

void States::clear() {
  for (Arrays& layer : layers_) {
    for (mx::array& store : layer) {
      mx::Shape shape = store.shape();
      shape[0] = 0;
      store = mx::zeros(shape, store.dtype());
    }
  }
}

void States::reserve(int slots) {
  for (Arrays& layer : layers_) {
    for (mx::array& store : layer) {
      if (store.shape(0) < slots) grow(store, 0, with_headroom(slots, most_slots_));
    }
  }
}

States::Step States::begin(const Batch& batch) {
  if (layers_.empty() || batch.guesses) return {};
  StateId highest = kFreshState;
  for (const Segment& segment : batch.segments) {
    highest = std::max({highest, segment.state_in, segment.state_out});
    for (const StateId slot : segment.draft_states) highest = std::max(highest, slot);
  }
  reserve(index_of(highest) + 1);

  Step step{.before = layers_};
  for (const Arrays& layer : layers_) step.written.push_back({alias(layer[0]), alias(layer[1])});
  int row = 0;
  for (auto first = batch.segments.begin(); first != batch.segments.end();) {
    const auto end = std::find_if(first + 1, batch.segments.end(), [&](const Segment& other) {
      return other.length != first->length || (other.length > 1 && !(other.has_drafts && first->has_drafts));
    });
    step.runs.push_back(run_of({first, end}, row));
    row += step.runs.back().sequences * first->length;
    first = end;
  }
  return step;
}

void States::check_in_place(const Step& step) const {
  for (size_t layer = 0; layer < step.written.size(); ++layer)
    check_same_buffers(step.written[layer], layers_[layer]);
}

GatedDelta::GatedDelta(const op::GatedDelta& op, Weights& weights)
    : layer_(op.state),
      sizes_(op.shape),
      convolution_(weights.vector(op.convolution)),
      decay_log_(weights.vector(op.decay_log, FloatType::f32)),
      decay_bias_(weights.vector(op.decay_bias, FloatType::f32)),
      norm_(weights.vector(op.norm.weight, FloatType::f32)),
      epsilon_(op.norm.epsilon),
      query_weight_(upload(std::vector(sizes_.key_size, 1 / static_cast<float>(sizes_.key_size)))),
      key_weight_(upload(std::vector(sizes_.key_size, 1 / std::sqrt(static_cast<float>(sizes_.key_size))))) {}

mx::array GatedDelta::advance(const mx::array& input, const States::Run& run, States::Step& step) const {
  const int channels = sizes_.channels();
  const int heads = sizes_.value_heads;
  const mx::array window =
      mx::concatenate({run.in.of(step.before[layer_][0]), narrow(input, 2, 0, channels)}, 1);
  const mx::array filters = mx::reshape(**convolution_, {channels, sizes_.taps, 1});
  const mx::array mixed = fused(silu, {mx::conv1d(window, filters, 1, 0, 1, channels)});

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

  mx::array state =
      mx::unflatten(run.in.of(step.before[layer_][1]), 1, {heads, sizes_.value_size, sizes_.key_size});
  Arrays& slots = step.written[layer_];
  Arrays results;
  const int count = run.tokens / static_cast<int>(run.outs.size());
  for (const mx::array& out : run.outs) {
    const int first = count * static_cast<int>(results.size());
    const auto own = [&](int index) { return narrow(operands[index], 1, first, count); };
    const Arrays advanced = mx::fast::gated_delta_update(own(0), own(1), own(2), own(3), own(4), state);
    results.push_back(advanced[0]);
    // The new state may go to the slot that was read, so it waits for the results.
    state = mx::depends({advanced[1]}, {advanced[0]}).front();
    const Arrays saved{narrow(window, 1, first + count, sizes_.taps - 1), mx::flatten(state, 1, 3)};
    for (int i = 0; i < 2; ++i) slots[i] = mx::scatter(slots[i], out, mx::expand_dims(saved[i], 1), 0);
  }
  return mx::flatten(mx::concatenate(std::move(results), 1), 0, 1);
}

mx::array GatedDelta::operator()(const mx::array& input, States::Step& step) const {
  Arrays results;
  for (const States::Run& run : step.runs) {
    const mx::array rows = narrow(input, 0, run.first_row, run.sequences * run.tokens);
    results.push_back(advance(mx::unflatten(rows, 0, {run.sequences, run.tokens}), run, step));
  }
  mx::array result = mx::concatenate(results, 0);
  if (*norm_) result = mx::fast::rms_norm(result, *norm_, epsilon_);
  const mx::array z = narrow(input, 1, sizes_.channels(), sizes_.value_heads * sizes_.value_size);
  return gated(Activation::silu, z, mx::flatten(result, 1, 2));
}

}  // namespace ingot::mlx_device
