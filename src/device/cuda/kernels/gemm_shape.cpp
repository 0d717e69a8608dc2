// Costs are in cycles of an H100, and fit its timings.
#include <limits>

#include "device/cuda/kernels/gemm.hpp"

namespace ingot::cuda {
namespace {

constexpr int kStageCyclesPerRow = 8;
constexpr int kStageOverhead = 100;
constexpr int kLeastStageCycles = 560;
constexpr int kLeastBf16StageCycles = 800;
constexpr int kTaskCyclesPerRow = 16;
constexpr int kPassValuesPerCycle = 700;  // that the whole GPU writes and reads again

int stages_of(const Matrix& matrix) {
  return ceil_div(matrix.units(), matrix.row_scaled ? 2 : 1);
}

int64_t own_cycles(const Queue& queue, const Matrix& matrix, int rows, const GemmShape& shape) {
  const int tasks = ceil_div(matrix.rows, kGemmMatrixRows) * shape.splits * ceil_div(rows, shape.input_rows);
  const int64_t stage = std::max(kStageCyclesPerRow * shape.input_rows + kStageOverhead,
                                 matrix.quantized() ? kLeastStageCycles : kLeastBf16StageCycles);
  const int64_t task =
      ceil_div(stages_of(matrix), shape.splits) * stage + int64_t{kTaskCyclesPerRow} * shape.input_rows;
  const int64_t summed = shape.splits > 1 ? int64_t{shape.splits} * rows * matrix.rows : 0;
  return ceil_div(tasks, queue.multiprocessors) * task +
         summed * (matrix.fixed_splits > 0 ? 2 : 1) / kPassValuesPerCycle;
}

/// cuBLASLt has tiles of many sizes, and keeps every multiprocessor busy through a large matmul.
int64_t library_cycles(const Queue& queue, const Matrix& matrix, bool gated, int rows) {
  constexpr int kCyclesPerRow = 9;
  const int64_t results = int64_t{rows} * matrix.rows;
  const int64_t expanded = matrix.quantized() ? int64_t{matrix.rows} * matrix.columns : 0;
  const int64_t passes = expanded + (gated ? results : 0) + (matrix.row_scaled ? 2 * results : 0);
  return results * stages_of(matrix) * kCyclesPerRow / kGemmMatrixRows / queue.multiprocessors +
         passes / kPassValuesPerCycle;
}

}  // namespace

std::optional<GemmShape> choose_gemm_shape(const Queue& queue, const Matrix& matrix, bool gated, int rows,
                                           int most_splits) {
  const bool large = rows >= 1024 && matrix.rows >= 2048;
  const auto unless_slower = [&](const GemmShape& shape) {
    const bool slower =
        large && library_cycles(queue, matrix, gated, rows) < own_cycles(queue, matrix, rows, shape);
    return slower ? std::nullopt : std::optional(shape);
  };
  // With bf16 weights only the fused gate is a gain, and only if blocks can pair up to fetch them.
  if (!matrix.quantized())
    return large && gated && ceil_div(rows, kGemmInputRows) % 2 == 0 ? unless_slower({}) : std::nullopt;
  GemmShape best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int input_rows = kGemmInputRows; input_rows > 0; input_rows -= kGemmRowStep) {
    for (int splits = 1; splits <= std::min(most_splits, stages_of(matrix)); ++splits) {
      const int64_t cycles = own_cycles(queue, matrix, rows, {input_rows, splits});
      if (cycles >= least) continue;
      least = cycles;
      best = {input_rows, splits};
    }
  }
  return unless_slower(best);
}

GemmShape choose_fixed_gemm_shape(const Queue& queue, const Matrix& matrix, int rows, bool may_split) {
  GemmShape best{.input_rows = kGemmRowStep};
  const auto consider = [&](const GemmShape& shape) {
    if (own_cycles(queue, matrix, rows, shape) < own_cycles(queue, matrix, rows, best)) best = shape;
  };
  for (int input_rows = kGemmInputRows; input_rows > 0; input_rows -= kGemmRowStep) {
    if (matrix.fixed_splits == 1 || input_rows <= kSplitGemmInputRows) consider({input_rows, 1});
    if (may_split) consider({input_rows, matrix.fixed_splits});
  }
  return best;
}

}  // namespace ingot::cuda
