#include "device/mlx/states.hpp"

#include <algorithm>
#include <span>

#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {
namespace {

States::Run run_of(std::span<const Segment> segments, int first_row) {
  const auto indices = [&](const auto& slot_of) {
    std::vector<int32_t> all;
    for (const Segment& segment : segments) all.push_back(States::index_of(slot_of(segment)));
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
    if (state.channels > 0 && state.history_rows < 1)
      fail(ErrorCode::unsupported, "the mlx device needs a convolution of at least 2 taps");
    bytes += state.history_values() * size_of(activations) + 4 * state.matrix_values();
  }
  return bytes;
}

States::States(const Plan& plan, int slots, FloatType activations)
    : most_slots_(index_of(slots)),
      draft_has_state_(plan.draft_has_state()),
      is_of_ngrams_(plan.states.size()) {
  for (const op::NgramEmbed* embed : plan.ops<op::NgramEmbed>()) is_of_ngrams_[embed->state] = true;
  for (const RecurrentState& state : plan.states) {
    layers_.emplace_back();
    if (state.channels > 0)
      layers_.back().push_back(mx::zeros({0, state.history_rows, state.channels}, dtype_of(activations)));
    if (state.heads > 0)
      layers_.back().push_back(mx::zeros({0, static_cast<int>(state.matrix_values())}, mx::float32));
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

std::vector<CellPart> States::parts_of(StateId slot, NgramStates& ngrams) {
  reserve(index_of(slot) + 1);
  std::vector<CellPart> parts;
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    for (const mx::array& store : layers_[layer]) {
      parts.push_back({store, 0, index_of(slot), 1});
      if (is_of_ngrams_[layer]) parts.back().on_host = ngrams.bytes_of(layer, store.shape(1), slot);
    }
  }
  return parts;
}

States::Step States::begin(const Batch& batch) {
  if (layers_.empty() || (batch.guesses && !draft_has_state_)) return {};
  StateId highest = kFreshState;
  for (const Segment& segment : batch.segments) {
    highest = std::max({highest, segment.state_in, segment.state_out});
    for (const StateId slot : segment.draft_states) highest = std::max(highest, slot);
  }
  reserve(index_of(highest) + 1);

  Step step{.before = layers_};
  for (const Arrays& layer : layers_) {
    Arrays& aliases = step.written.emplace_back();
    for (const mx::array& store : layer) aliases.push_back(alias(store));
  }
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

}  // namespace ingot::mlx_device
