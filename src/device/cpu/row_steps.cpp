#include "device/cpu/row_steps.hpp"

#include <cmath>

namespace ingot::cpu {
namespace {

float logistic(float x) {
  return 1 / (1 + std::exp(-x));
}

}  // namespace

void run_rows(const Context& context, const step::Normalize& normalize, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    context.normalize(normalize.norm, on.x[row], on.x.width, on.out[row]);
  });
}

void run_rows(const Context& context, const step::Add& add, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    context.kernels.combine(on.x[row], on.other[row], 1, add.scale, on.out.width, on.out[row]);
  });
}

void run_rows(const Context& context, const step::Gate& gate, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    const float* gates = on.x[row];
    if (on.x.width == 1) {
      std::fill_n(on.out[row], on.out.width, *gates);
      gates = on.out[row];
    }
    context.kernels.gate(gate.activation, gates, on.other[row] + gate.first_column, on.out.width,
                         on.out[row]);
  });
}

void run_rows(const Context& context, const step::Activate& activate, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    context.kernels.gate(activate.activation, on.x[row], nullptr, on.out.width, on.out[row]);
  });
}

void run_rows(const Context& context, const step::Clamp& clamp, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    context.kernels.clamp(on.x[row], clamp.low, clamp.high, on.out.width, on.out[row]);
  });
}

void run_rows(const Context& context, const step::Concat& /*concat*/, const Operands& on) {
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    float* out = on.out[row];
    for (size_t index = 0; index < on.inputs.size(); ++index) {
      const Rows part = on.input(index);
      out = std::copy_n(part[row], part.width, out);
    }
  });
}

void run_rows(const Context& context, const step::Join& /*join*/, const Operands& on) {
  const int patches = on.x.count / on.out.count;
  context.for_each_row(on.x.count, [&](int row, int /*thread*/) {
    std::copy_n(on.x[row], on.x.width, on.out[row / patches] + row % patches * on.x.width);
  });
}

void run_rows(const Context& context, const step::Pool& pool, const Operands& on) {
  const int patches = on.x.count / on.out.count;
  const int width = on.out.width;
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    float* out = on.out[row];
    std::fill_n(out, width, 0.0F);
    for (int patch = row * patches; patch < (row + 1) * patches; ++patch)
      context.kernels.combine(out, on.x[patch], pool.scale / static_cast<float>(patches), 1, width, out);
    if (pool.gain == kNoVector) return;
    const float* shift = context.vectors[pool.shift].data();
    const float* gain = context.vectors[pool.gain].data();
    for (int i = 0; i < width; ++i) out[i] = (out[i] - shift[i]) * gain[i];
  });
}

void run_rows(const Context& context, const step::ReadStreams& read, const Operands& on) {
  const int width = on.out.width;
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    std::fill_n(on.out[row], width, 0.0F);
    for (int first = 0; first < read.streams * width; first += width)
      context.kernels.add_gated(on.x[row] + first, on.other[row] + first, width, on.out[row]);
  });
}

void run_rows(const Context& context, const step::WriteStreams& write, const Operands& on) {
  const int width = on.other.width;
  const Rows logits = on.input(2);
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    const float* logit = logits[row] + logits.width - write.streams;
    for (int first = 0; first < on.out.width; first += width, ++logit)
      context.kernels.combine(on.x[row] + first, on.other[row], 2 * logistic(*logit), 1, width,
                              on.out[row] + first);
  });
}

void run_rows(const Context& context, const step::MatchStreams& match, const Operands& on) {
  const Rows y = on.input(2);
  context.for_each_row(on.out.count, [&](int row, int /*thread*/) {
    std::fill_n(on.out[row], on.out.width, 0.0F);
    for (int first = 0; first < match.streams * y.width; first += y.width) {
      const float score = context.kernels.dot(on.x[row] + first, on.other[row] + first, y.width) /
                          std::sqrt(static_cast<float>(y.width));
      const float root = score == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(score), 1e-6F)), score);
      float* out = on.out[row] + first;
      context.kernels.combine(out, y[row], logistic(root), 1, y.width, out);
    }
  });
}

}  // namespace ingot::cpu
