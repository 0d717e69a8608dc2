#include "device/cpu/experts.hpp"

#include <cmath>
#include <utility>

namespace ingot::cpu {

struct ExpertsRunner::Sizes {
  explicit Sizes(const Plan& plan) {
    for (const op::Experts* op : plan.ops<op::Experts>()) include(*op);
  }

  void include(const op::Experts& op) {
    for (const Projection* part : {&op.gate, &op.up, &op.down}) {
      if (part->weight) matrices.push_back({part->weight, op.count()});
    }
    logits = std::max(logits, op.count() + (op.shared ? 1 : 0));
    chosen = std::max(chosen, op.router.chosen);
    inner_width = std::max(inner_width, op.inner_width());
    output_width = std::max(output_width, op.output_width());
    if (op.shared)
      shared_stride = std::max(shared_stride, Rows::stride_for(op.shared->down.weight->columns()));
  }

  std::vector<Stack> matrices;
  int logits = 0;
  int chosen = 0;
  int inner_width = 0;
  int output_width = 0;
  int64_t shared_stride = 0;
};

ExpertsRunner::ExpertsRunner(const Plan& plan, int rows, int threads, Arena& arena)
    : ExpertsRunner(Sizes(plan), rows, threads, arena) {}

ExpertsRunner::ExpertsRunner(const Sizes& sizes, int rows, int threads, Arena& arena)
    : matmuls_(sizes.matrices, rows * sizes.chosen, threads, arena),
      logits_(arena.take<float>(rows * Rows::stride_for(sizes.logits))),
      merits_(arena.take<float>(threads * Rows::stride_for(2 * sizes.logits))),
      choices_(arena.take<Choice>(int64_t{rows} * sizes.chosen)),
      sources_(arena.take<int>(int64_t{rows} * sizes.chosen)),
      inner_(arena.take<float>(Rows::stride_for(sizes.inner_width) * rows * sizes.chosen)),
      results_(arena.take<float>(Rows::stride_for(sizes.output_width) * rows * sizes.chosen)),
      shared_inner_(arena.take<float>(sizes.shared_stride * rows)) {}

void ExpertsRunner::sort_choices(int rows, int chosen, int experts) {
  next_rows_.assign(experts, 0);
  for (int i = 0; i < rows * chosen; ++i) ++next_rows_[choices_[i].expert];
  groups_.clear();
  for (int expert = 0, first = 0; expert < experts; ++expert) {
    const int count = std::exchange(next_rows_[expert], first);
    if (count > 0) groups_.push_back({expert, first, count});
    first += count;
  }
  for (int i = 0; i < rows * chosen; ++i) {
    choices_[i].sorted_row = next_rows_[choices_[i].expert]++;
    sources_[choices_[i].sorted_row] = i / chosen;
  }
}

void ExpertsRunner::run(const Context& context, const LinearRunner& dense, const step::Experts& experts,
                        Rows x, Rows router_input, Rows out) {
  const auto width_of = [&](const step::Linear& linear) {
    return context.matrices[linear.parts[0].matrix].rows();
  };
  const auto choices_of = [&](int row) {
    return std::span(choices_ + int64_t{row} * experts.chosen, experts.chosen);
  };

  const int count = width_of(experts.router);
  const bool weighs_shared = experts.router.parts.size() > 1;
  const Rows logits{logits_, x.count, count + (weighs_shared ? 1 : 0)};
  const Rows merits{merits_, context.pool.size(), 2 * count};
  dense.run(context, experts.router, router_input, nullptr, logits);
  context.for_each_row(x.count, [&](int row, int thread) {
    route(context, experts, std::span(logits[row], count), merits[thread], choices_of(row));
  });
  sort_choices(x.count, experts.chosen, count);

  const Rows inner{inner_, x.count * experts.chosen, width_of(experts.inner)};
  const Rows results{results_, inner.count, out.width};
  matmuls_.run_groups(context, experts.inner, groups_, x, sources_, inner);
  matmuls_.run_groups(context, experts.down, groups_, inner, nullptr, results);
  if (experts.shared) {
    const Rows shared_inner{shared_inner_, x.count, width_of(experts.shared->inner)};
    dense.run(context, experts.shared->inner, x, nullptr, shared_inner);
    dense.run(context, experts.shared->down, shared_inner, nullptr, out);
  }
  context.for_each_row(x.count, [&](int row, int /*thread*/) {
    float* sums = out[row];
    if (weighs_shared) {
      const float weight = 1 / (1 + std::exp(-logits[row][count]));
      for (int i = 0; i < out.width; ++i) sums[i] *= weight;
    } else if (!experts.shared) {
      std::fill_n(sums, out.width, 0.0F);
    }
    for (const Choice choice : choices_of(row)) {
      const float* result = results[choice.sorted_row];
      for (int i = 0; i < out.width; ++i) sums[i] += choice.weight * result[i];
    }
  });
}

}  // namespace ingot::cpu
