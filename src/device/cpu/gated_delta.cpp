#include "device/cpu/gated_delta.hpp"

#include <cmath>
#include <utility>

namespace ingot::cpu {
namespace {

/// A decay below exp of this counts as 0, or it would make slow subnormal numbers of the state.
constexpr float kLeastLogDecay = -60;

float softplus(float x) {
  return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
}

/// The state is saved after this row of a segment, and after each that follows.
int first_saved(const Segment& segment) {
  return segment.has_drafts ? 0 : segment.length - 1;
}

}  // namespace

/// One gated delta step on one batch.
class DeltaRunner::Layer {
 public:
  Layer(const DeltaRunner& runner, const Context& context, const StateSlots& slots,
        const step::GatedDelta& step, Rows x, Rows out)
      : context_(context),
        slots_(slots),
        step_(step),
        sizes_(step.shape),
        x_(x),
        mixed_{runner.mixed_, x.count, sizes_.channels()},
        out_(out) {}

  /// `head` counts through the queries, the keys and the values.
  void convolve(const Segment& segment, int first_row, int head, const ThreadScratch& scratch) const {
    const int value_head = head - 2 * sizes_.key_heads;
    const int size = value_head < 0 ? sizes_.key_size : sizes_.value_size;
    const int column = value_head < 0 ? head * size : value_column(value_head);
    const int64_t channels = sizes_.channels();
    const int kept = sizes_.taps - 1;
    // The history, and then the rows of the segment.
    const float* history = slots_.history(step_.state, segment.state_in) + column;
    const float** inputs = scratch.inputs;
    for (int i = 0; i < kept; ++i) inputs[i] = history + i * channels;
    for (int i = 0; i < segment.length; ++i) inputs[kept + i] = x_[first_row + i] + column;

    for (int i = 0; i < segment.length; ++i) {
      float* out = mixed_[first_row + i] + column;
      const float squares =
          context_.kernels.convolve({.inputs = inputs + i,
                                     .weights = &context_.vectors[step_.convolution][column],
                                     .weight_stride = channels,
                                     .taps = sizes_.taps,
                                     .count = size,
                                     .out = out});
      if (value_head >= 0) continue;
      const float factor =
          1 / std::sqrt((squares + 1e-6F) * static_cast<float>(head < sizes_.key_heads ? size : 1));
      for (int c = 0; c < size; ++c) out[c] *= factor;
    }
    // The first row may overwrite the history that was read, so it goes last. Each of its entries then comes
    // from a later one.
    for (int row = segment.length - 1; row >= first_saved(segment); --row) {
      float* saved = slots_.history(step_.state, segment.state_at(row)) + column;
      for (int i = 0; i < kept; ++i) std::copy_n(inputs[row + 1 + i], size, saved + i * channels);
    }
  }

  void recur(const Segment& segment, int first_row, int head, const ThreadScratch& scratch) const {
    for (int i = 0; i < segment.length; ++i) scratch.rates[i] = rates_of(first_row + i, head);
    const int key_head = head / (sizes_.value_heads / sizes_.key_heads);
    const int64_t key_size = sizes_.key_size;
    const int column = head * sizes_.value_size;
    StateId state = segment.state_in;
    for (int first = 0, last = first_saved(segment); last < segment.length; first = ++last) {
      const StateId before = std::exchange(state, segment.state_at(last));
      const float* mixed = mixed_[first_row + first];
      context_.kernels.recur({.state_in = slots_.head(step_.state, before, head),
                              .state_out = slots_.head(step_.state, state, head),
                              .key_size = sizes_.key_size,
                              .value_size = sizes_.value_size,
                              .rows = last + 1 - first,
                              .queries = mixed + key_head * key_size,
                              .keys = mixed + (sizes_.key_heads + key_head) * key_size,
                              .values = mixed + value_column(head),
                              .stride = mixed_.stride(),
                              .rates = scratch.rates + first,
                              .out = out_[first_row + first] + column,
                              .out_stride = out_.stride()});
    }
    for (int row = first_row; row < first_row + segment.length; ++row) {
      float* out = out_[row] + column;
      context_.normalize(step_.norm, out, sizes_.value_size, out);
      context_.kernels.gate(Activation::silu, x_[row] + sizes_.channels() + column, out, sizes_.value_size,
                            out);
    }
  }

 private:
  int value_column(int head) const {
    return 2 * sizes_.key_heads * sizes_.key_size + head * sizes_.value_size;
  }

  DeltaRates rates_of(int row, int head) const {
    const float* b = x_[row] + sizes_.channels() + out_.width;
    const float* a = b + sizes_.value_heads;
    const float log_decay = -std::exp(context_.vectors[step_.decay_log][head]) *
                            softplus(a[head] + context_.vectors[step_.decay_bias][head]);
    return {.decay = log_decay < kLeastLogDecay ? 0 : std::exp(log_decay),
            .gain = 1 / (1 + std::exp(-b[head]))};
  }

  const Context& context_;
  const StateSlots& slots_;
  const step::GatedDelta& step_;
  DeltaShape sizes_;
  Rows x_;
  Rows mixed_;
  Rows out_;
};

DeltaRunner::DeltaRunner(const Plan& plan, int rows, int threads, Arena& arena) {
  int channels = 0;
  int taps = 0;
  for (const op::GatedDelta* delta : plan.ops<op::GatedDelta>()) {
    channels = std::max(channels, delta->shape.channels());
    taps = std::max(taps, delta->shape.taps);
  }
  mixed_ = arena.take<float>(rows * Rows::stride_for(channels));
  for (int thread = 0; thread < threads; ++thread)
    threads_.push_back({arena.take<const float*>(taps + rows), arena.take<DeltaRates>(rows)});
}

void DeltaRunner::run(const Context& context, const StateSlots& slots, const step::GatedDelta& delta,
                      std::span<const Segment> segments, std::span<const int> first_rows, Rows x,
                      Rows out) const {
  const Layer layer(*this, context, slots, delta, x, out);
  const DeltaShape& sizes = delta.shape;
  const auto count = static_cast<int>(segments.size());
  // Segments vary fastest, so that each thread's stretch has its share of the long ones.
  context.pool.run(count * (2 * sizes.key_heads + sizes.value_heads), [&](int task, int thread) {
    layer.convolve(segments[task % count], first_rows[task % count], task / count, threads_[thread]);
  });
  context.pool.run(count * sizes.value_heads, [&](int task, int thread) {
    layer.recur(segments[task % count], first_rows[task % count], task / count, threads_[thread]);
  });
}

}  // namespace ingot::cpu
