#include "device/cpu/row_steps.hpp"

namespace ingot::cpu {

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

}  // namespace ingot::cpu
