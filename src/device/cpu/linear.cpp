#include "device/cpu/linear.hpp"

namespace ingot::cpu {
namespace {

int64_t quantized_row_bytes(int columns) {
  return 4 * Rows::stride_for(columns / 4 + 4 * (columns / kBlock));
}

}  // namespace

LinearRunner::LinearRunner(const std::vector<WeightPtr>& matrices, int rows, int threads, Arena& arena) {
  int float_columns = 0;
  int quantized_columns = 0;
  for (const WeightPtr& matrix : matrices) {
    int& columns = matrix->format().quantized() ? quantized_columns : float_columns;
    columns = std::max(columns, matrix->columns());
  }
  quantized_ = arena.take<std::byte>(rows * quantized_row_bytes(quantized_columns));
  for (int thread = 0; thread < threads; ++thread) {
    threads_.push_back({
        .row = arena.take<float>(quantized_columns),
        .strip = arena.take<std::byte>(int64_t{kPanelWidth} * (quantized_columns / kBlock) * (kBlock + 8)),
        .sums = arena.take<float>(int64_t{rows} * kPanelWidth),
        .gate = arena.take<float>(int64_t{rows} * kPanelWidth),
    });
  }
  normed_ = arena.take<float>(rows * Rows::stride_for(float_columns));
}

LinearRunner::Inputs LinearRunner::prepare(const Context& context, const step::Linear& linear, Rows x) const {
  bool any_floats = false;
  bool any_quantized = false;
  const auto note = [&](const Part& part) {
    (context.matrices[part.matrix].quantized() ? any_quantized : any_floats) = true;
  };
  for (const Part& part : linear.parts) note(part);
  if (linear.gate) note(*linear.gate);

  const bool has_norm = linear.norm.weight != kNoVector;
  const Rows floats = has_norm ? Rows{normed_, x.count, x.width} : x;
  const int64_t row_bytes = quantized_row_bytes(x.width);
  if (has_norm || any_quantized) {
    context.for_each_row(x.count, [&](int row, int thread) {
      float* values = has_norm && !any_floats ? threads_[thread].row : floats[row];
      context.normalize(linear.norm, x[row], x.width, values);
      if (any_quantized) context.kernels.quantize(values, x.width, quantized_ + row * row_bytes);
    });
  }
  return {.floats = {reinterpret_cast<const std::byte*>(floats.data), 4 * floats.stride(), x.count},
          .quantized = {quantized_, row_bytes, x.count}};
}

void LinearRunner::run(const Context& context, const step::Linear& linear, Rows x, const float* residual,
                       Rows out) const {
  const Inputs inputs = prepare(context, linear, x);
  int panels = 0;
  for (const Part& part : linear.parts) panels += context.matrices[part.matrix].panels();

  context.pool.run(panels, [&](int panel, int thread) {
    const Part* part = linear.parts.data();
    int column = 0;
    for (; panel >= context.matrices[part->matrix].panels(); ++part) {
      panel -= context.matrices[part->matrix].panels();
      column += context.matrices[part->matrix].rows();
    }
    const int first = panel * kPanelWidth;
    const ThreadScratch& scratch = threads_[thread];
    const auto multiply = [&](const Part& by, float* sums) -> const float* {
      const PackedMatrix& matrix = context.matrices[by.matrix];
      context.kernels.multiply(matrix.panel(panel), matrix.quantized() ? inputs.quantized : inputs.floats,
                               scratch.strip, sums);
      return sums;
    };
    const auto bias_of = [&](const Part& of) {
      return of.bias == kNoVector ? nullptr : &context.vectors[of.bias][first];
    };
    context.kernels.finish({
        .sums = multiply(*part, scratch.sums),
        .bias = bias_of(*part),
        .gate = linear.gate ? multiply(*linear.gate, scratch.gate) : nullptr,
        .gate_bias = linear.gate ? bias_of(*linear.gate) : nullptr,
        .residual = residual != nullptr ? residual + column + first : nullptr,
        .out = out.data + column + first,
        .out_stride = out.stride(),
        .rows = x.count,
        .width = std::min(kPanelWidth, context.matrices[part->matrix].rows() - first),
    });
  });
}

}  // namespace ingot::cpu
