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

}  // namespace

/// One step on one batch.
class DeltaRunner::Layer {
 public:
  Layer(const DeltaRunner& runner, const Context& context, const StateSlots& slots,
        const step::GatedDelta& step, Rows x, Rows out)
      : runner_(runner),
        context_(context),
        slots_(slots),
        step_(step),
        sizes_(step.shape),
        x_(x),
        mixed_(runner.convolutions_.scratch(x.count, sizes_.channels())),
        out_(out) {}

  /// `head` counts through the queries, the keys and the values.
  void convolve(const Segment& segment, int first_row, int head, int thread) const {
    const int value_head = head - 2 * sizes_.key_heads;
    const int size = value_head < 0 ? sizes_.key_size : sizes_.value_size;
    const int column = value_head < 0 ? head * size : value_column(value_head);
    const std::span<const float> squares = runner_.convolutions_.convolve(
        context_, slots_, step_.convolution, {segment, first_row, column, size, thread}, /*activates=*/true,
        x_, mixed_);
    if (value_head >= 0 || is_mamba()) return;
    for (int i = 0; i < segment.length; ++i) {
      float* out = mixed_[first_row + i] + column;
      const float factor =
          1 / std::sqrt((squares[i] + 1e-6F) * static_cast<float>(head < sizes_.key_heads ? size : 1));
      for (int c = 0; c < size; ++c) out[c] *= factor;
    }
  }

  void recur(const Segment& segment, int first_row, int head, int thread) const {
    DeltaRates* rates = runner_.rates_[thread];
    for (int i = 0; i < segment.length; ++i) rates[i] = rates_of(first_row + i, head);
    const int key_head = head / (sizes_.value_heads / sizes_.key_heads);
    const int64_t key_size = sizes_.key_size;
    const int column = head * sizes_.value_size;
    StateId state = segment.state_in;
    for (int first = 0, last = first_saved(segment); last < segment.length; first = ++last) {
      const StateId before = std::exchange(state, segment.state_at(last));
      const float* mixed = mixed_[first_row + first];
      context_.kernels.recur({.state_in = slots_.head(step_.convolution.state, before, head),
                              .state_out = slots_.head(step_.convolution.state, state, head),
                              .key_size = sizes_.key_size,
                              .value_size = sizes_.value_size,
                              .rows = last + 1 - first,
                              .queries = mixed + key_head * key_size,
                              .keys = mixed + (sizes_.key_heads + key_head) * key_size,
                              .values = mixed + value_column(head),
                              .stride = mixed_.stride(),
                              .rates = rates + first,
                              .out = out_[first_row + first] + column,
                              .out_stride = out_.stride(),
                              .corrects = !is_mamba()});
    }
    for (int row = first_row; row < first_row + segment.length; ++row) {
      float* out = out_[row] + column;
      if (is_mamba()) {
        context_.kernels.combine(out, mixed_[row] + value_column(head), context_.vectors[step_.skip][head], 1,
                                 sizes_.value_size, out);
      } else {
        context_.normalize(step_.norm, out, sizes_.value_size, out);
      }
      context_.kernels.gate(step_.gate, x_[row] + sizes_.channels() + column, out, sizes_.value_size, out);
    }
  }

  /// Mamba's norm, which follows all heads.
  void normalize_groups(int row) const {
    const int size = out_.width / sizes_.key_heads;
    for (int first = 0; first < out_.width; first += size) {
      context_.kernels.normalize(out_[row] + first, &context_.vectors[step_.norm.weight][first],
                                 step_.norm.epsilon, size, out_[row] + first);
    }
  }

  bool is_mamba() const { return step_.skip != kNoVector; }

 private:
  int value_column(int head) const {
    return 2 * sizes_.key_heads * sizes_.key_size + head * sizes_.value_size;
  }

  DeltaRates rates_of(int row, int head) const {
    const float* b = x_[row] + sizes_.channels() + out_.width;
    const float* a = is_mamba() ? b : b + sizes_.value_heads;
    const float time = softplus(a[head] + context_.vectors[step_.decay_bias][head]);
    const float log_decay = -std::exp(context_.vectors[step_.decay_log][head]) * time;
    return {.decay = log_decay < kLeastLogDecay ? 0 : std::exp(log_decay),
            .gain = is_mamba() ? time : 1 / (1 + std::exp(-b[head]))};
  }

  const DeltaRunner& runner_;
  const Context& context_;
  const StateSlots& slots_;
  const step::GatedDelta& step_;
  DeltaShape sizes_;
  Rows x_;
  Rows mixed_;
  Rows out_;
};

DeltaRunner::DeltaRunner(const ConvolutionRunner& convolutions, int rows, int threads, Arena& arena)
    : convolutions_(convolutions) {
  for (int thread = 0; thread < threads; ++thread) rates_.push_back(arena.take<DeltaRates>(rows));
}

void DeltaRunner::run(const Context& context, const StateSlots& slots, const step::GatedDelta& delta,
                      std::span<const Segment> segments, std::span<const int> first_rows, Rows x,
                      Rows out) const {
  const Layer layer(*this, context, slots, delta, x, out);
  const DeltaShape& sizes = delta.shape;
  const auto count = static_cast<int>(segments.size());
  // Segments vary fastest, so that each thread's stretch has its share of the long ones.
  context.pool.run(count * (2 * sizes.key_heads + sizes.value_heads), [&](int task, int thread) {
    layer.convolve(segments[task % count], first_rows[task % count], task / count, thread);
  });
  context.pool.run(count * sizes.value_heads, [&](int task, int thread) {
    layer.recur(segments[task % count], first_rows[task % count], task / count, thread);
  });
  if (layer.is_mamba())
    context.for_each_row(out.count, [&](int row, int /*thread*/) { layer.normalize_groups(row); });
}

}  // namespace ingot::cpu
