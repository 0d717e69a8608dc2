#include "device/cpu/head_linear.hpp"

namespace ingot::cpu {
namespace {

/// Enough to repay reading a matrix, and few enough that their copies stay small.
constexpr int kMostSortedRows = 48;

}  // namespace

struct HeadLinearRunner::Sizes {
  explicit Sizes(const Plan& plan) {
    for (const op::HeadLinear* op : plan.ops<op::HeadLinear>()) {
      matrices.push_back({op->weight, op->heads});
      heads = std::max(heads, op->heads);
      inputs = std::max(inputs, op->weight->columns());
      outputs = std::max(outputs, op->weight->rows() / op->heads);
    }
  }

  std::vector<Stack> matrices;
  int heads = 0;
  int inputs = 0;
  int outputs = 0;
};

HeadLinearRunner::HeadLinearRunner(const Kernels& kernels, const Plan& plan, int rows, int threads,
                                   Arena& arena)
    : HeadLinearRunner(kernels, Sizes(plan), std::min(rows, kMostSortedRows), threads, arena) {}

HeadLinearRunner::HeadLinearRunner(const Kernels& kernels, const Sizes& sizes, int rows, int threads,
                                   Arena& arena)
    : rows_(rows),
      matmuls_(kernels, sizes.matrices, rows * sizes.heads, threads, arena),
      inputs_(arena.take<float>(Rows::stride_for(sizes.inputs) * rows * sizes.heads)),
      results_(arena.take<float>(Rows::stride_for(sizes.outputs) * rows * sizes.heads)) {}

void HeadLinearRunner::run(const Context& context, const step::HeadLinear& step, Rows x, Rows out) {
  const int64_t size_in = x.width / step.heads;
  const int64_t size_out = out.width / step.heads;
  for (int first = 0; first < x.count; first += rows_) {
    const int count = std::min(rows_, x.count - first);
    const Rows inputs{inputs_, count * step.heads, static_cast<int>(size_in) - step.passed};
    const Rows results{results_, inputs.count, static_cast<int>(size_out) - step.passed};
    groups_.clear();
    for (int head = 0; head < step.heads; ++head) groups_.push_back({head, head * count, count});
    context.for_each_row(count, [&](int row, int /*thread*/) {
      for (int head = 0; head < step.heads; ++head) {
        const float* from = x[first + row] + head * size_in;
        std::copy_n(from, step.passed, out[first + row] + head * size_out);
        std::copy_n(from + step.passed, inputs.width, inputs[head * count + row]);
      }
    });
    matmuls_.run_groups(context, step.linear, groups_, inputs, nullptr, results);
    context.for_each_row(count, [&](int row, int /*thread*/) {
      for (int head = 0; head < step.heads; ++head)
        std::copy_n(results[head * count + row], results.width,
                    out[first + row] + head * size_out + step.passed);
    });
  }
}

}  // namespace ingot::cpu
