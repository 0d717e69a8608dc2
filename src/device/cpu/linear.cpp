#include "device/cpu/linear.hpp"

#include <array>

namespace ingot::cpu {
namespace {

/// With this many rows, a product takes long enough to fetch the next panel meanwhile.
constexpr int kManyRows = 36;
/// Matrices of up to this many values stay in the cache that the threads share, so each may read all of one.
constexpr int64_t kSmallMatrix = 1 << 22;
constexpr int kMostRowGroups = 8;

/// The groups in which rows meet a step's matrices. Threads that have rows of their own keep them in their
/// caches from step to step. Where the matrices are small, that saves more than sharing out panels does.
std::span<const RowGroup> split_rows(const Context& context, const step::Linear& linear, Rows x,
                                     std::array<RowGroup, kMostRowGroups>& groups) {
  constexpr int kRun = 12;  // Of rows, so that only the last group has a short tile on AVX2.
  int64_t values = 0;
  bool projects = !linear.gate;
  for (const Part& part : linear.parts) {
    values += int64_t{context.matrices[part.matrix].rows()} * x.width;
    projects = projects && !context.matrices[part.matrix].panel(0).format.quantized();
  }
  const int most = projects && values <= kSmallMatrix ? std::min(context.pool.size(), kMostRowGroups) : 1;
  const int count = std::clamp(x.count / (kManyRows + kRun), 1, most);
  for (int index = 0, first = 0; index < count; ++index) {
    const int end = index + 1 == count ? x.count : (x.count * (index + 1) / count + kRun / 2) / kRun * kRun;
    groups[index] = {0, first, end - first};
    first = end;
  }
  return std::span(groups).first(count);
}

int64_t quantized_row_bytes(int columns) {
  return 4 * Rows::stride_for(ceil_div(columns, kBlock) * kActivationBlockBytes / 4);
}

void multiply_panel(const Kernels& kernels, bool takes_int8, const Panel& panel, const Activations& x,
                    std::byte* scratch, float* out) {
  if (takes_int8 && x.rows >= kMatrixRows && kernels.matrix.multiply_codes != nullptr)
    return kernels.matrix.multiply_codes(panel, x, scratch, out);
  kernels.multiply(panel, x, scratch, out);
}

}  // namespace

LinearRunner::LinearRunner(const std::vector<Stack>& matrices, int rows, int threads, Arena& arena)
    : rows_(rows) {
  int float_columns = 0;
  int quantized_columns = 0;
  for (const Stack& stack : matrices) {
    int& columns = takes_int8(stack.weight->format()) ? quantized_columns : float_columns;
    columns = std::max(columns, round_up(stack.weight->columns(), kBlock));
  }
  quantized_ = arena.take<std::byte>(rows * quantized_row_bytes(quantized_columns));
  for (int thread = 0; thread < threads; ++thread) {
    threads_.push_back({
        .row = arena.take<float>(quantized_columns),
        .strip = arena.take<std::byte>(int64_t{kPanelWidth} * (quantized_columns / kBlock) * (kBlock + 16)),
        .sums = arena.take<float>(int64_t{rows} * kPanelWidth),
        .gate = arena.take<float>(int64_t{rows} * kPanelWidth),
    });
  }
  normed_ = arena.take<float>(rows * Rows::stride_for(float_columns));
}

LinearRunner::Inputs LinearRunner::prepare(const Context& context, const step::Linear& linear, Rows x,
                                           const int* sources, int rows) const {
  bool any_floats = false;
  bool any_quantized = false;
  const auto note = [&](const Part& part) {
    (context.matrices[part.matrix].takes_int8() ? any_quantized : any_floats) = true;
  };
  for (const Part& part : linear.parts) note(part);
  if (linear.gate) note(*linear.gate);

  const bool has_norm = linear.norm.weight != kNoVector;
  const bool copies = any_floats && (has_norm || sources != nullptr);
  const Rows floats = copies ? Rows{normed_, rows, x.width} : x;
  const int64_t row_bytes = quantized_row_bytes(x.width);
  if (copies || any_quantized) {
    context.for_each_row(rows, [&](int row, int thread) {
      float* source = x[sources != nullptr ? sources[row] : row];
      float* values = has_norm ? threads_[thread].row : source;
      if (copies) values = floats[row];
      context.normalize(linear.norm, source, x.width, values);
      if (any_quantized) context.kernels.quantize(values, x.width, quantized_ + row * row_bytes);
    });
  }
  return {.floats = {reinterpret_cast<const std::byte*>(floats.data), 4 * floats.stride(), rows},
          .quantized = {quantized_, row_bytes, rows}};
}

void LinearRunner::multiply(const Context& context, const step::Linear& linear,
                            std::span<const RowGroup> groups, const Inputs& inputs, const float* residual,
                            Rows out, const UpdateRunner* updates) const {
  int panels = 0;
  for (const Part& part : linear.parts) panels += context.matrices[part.matrix].panels();

  context.pool.run(static_cast<int>(groups.size()) * panels, [&](int task, int thread) {
    const RowGroup& group = groups[task / panels];
    int panel = task % panels;
    const Part* part = linear.parts.data();
    int column = 0;
    for (; panel >= context.matrices[part->matrix].panels(); ++part) {
      panel -= context.matrices[part->matrix].panels();
      column += context.matrices[part->matrix].rows();
    }
    const int outputs = context.matrices[part->matrix].rows();
    const int first = panel * kPanelWidth;
    const ThreadScratch& scratch = threads_[thread];
    const auto panel_of = [&](const PackedMatrix& matrix) {
      return matrix.panel(group.matrix * matrix.panels() + panel);
    };
    const auto inputs_of = [&](const PackedMatrix& matrix) -> Activations {
      const Activations& x = matrix.takes_int8() ? inputs.quantized : inputs.floats;
      return {x.data + group.first * x.row_bytes, x.row_bytes, group.count};
    };
    const auto product = [&](const Part& by, float* sums) -> const float* {
      const PackedMatrix& matrix = context.matrices[by.matrix];
      multiply_panel(context.kernels, matrix.takes_int8(), panel_of(matrix), inputs_of(matrix), scratch.strip,
                     sums);
      if (updates != nullptr) updates->expand(context, by, panel, sums);
      return sums;
    };
    const auto bias_of = [&](const Part& of) {
      return of.bias == kNoVector ? nullptr : &context.vectors[of.bias][group.matrix * outputs + first];
    };
    const int64_t at = group.first * out.stride() + column + first;
    Epilogue epilogue{
        .bias = bias_of(*part),
        .gate_bias = linear.gate ? bias_of(*linear.gate) : nullptr,
        .residual = residual != nullptr ? residual + at : nullptr,
        .out = out.data + at,
        .out_stride = out.stride(),
        .rows = group.count,
        .width = std::min(kPanelWidth, outputs - first),
        .finish = linear.finish,
    };
    const PackedMatrix& matrix = context.matrices[part->matrix];
    if (const Panel weights = panel_of(matrix);
        group.count >= kManyRows && !linear.gate && updates == nullptr && !weights.format.quantized())
      return context.kernels.project(weights, inputs_of(matrix), epilogue);
    epilogue.sums = product(*part, scratch.sums);
    if (linear.gate) epilogue.gate = product(*linear.gate, scratch.gate);
    context.kernels.finish(epilogue);
  });
}

void LinearRunner::run(const Context& context, const step::Linear& linear, Rows x, const float* residual,
                       Rows out, const UpdateRunner* updates) const {
  for (int first = 0; first < x.count; first += rows_) {
    const Rows block{x[first], std::min(rows_, x.count - first), x.width};
    const Inputs inputs = prepare(context, linear, block, nullptr, block.count);
    std::array<RowGroup, kMostRowGroups> groups{RowGroup{0, 0, block.count}};
    multiply(context, linear,
             updates != nullptr ? std::span(groups).first(1) : split_rows(context, linear, block, groups),
             inputs, residual != nullptr ? residual + first * out.stride() : nullptr,
             {out[first], block.count, out.width}, updates);
  }
}

void LinearRunner::run_groups(const Context& context, const step::Linear& linear,
                              std::span<const RowGroup> groups, Rows x, const int* sources, Rows out) const {
  multiply(context, linear, groups, prepare(context, linear, x, sources, out.count), nullptr, out);
}

}  // namespace ingot::cpu
