#include "device/cpu/chosen_experts.hpp"

#include <utility>

namespace ingot::cpu {

struct ChosenExperts::Sizes {
  explicit Sizes(std::span<const op::Experts* const> ops) {
    for (const op::Experts* op : ops) {
      for (const Projection* part : {&op->gate, &op->up, &op->down}) {
        if (part->weight) matrices.push_back({part->weight, op->count()});
      }
      experts = std::max(experts, op->count());
      chosen = std::max(chosen, op->router.chosen);
      inner_width = std::max(inner_width, op->inner_width());
      output_width = std::max(output_width, op->output_width());
    }
  }

  std::vector<Stack> matrices;
  int experts = 0;
  int chosen = 0;
  int inner_width = 0;
  int output_width = 0;
};

ChosenExperts::ChosenExperts(const Kernels& kernels, std::span<const op::Experts* const> ops, int rows,
                             int threads, Arena& arena)
    : ChosenExperts(kernels, Sizes(ops), rows, threads, arena) {}

ChosenExperts::ChosenExperts(const Kernels& kernels, const Sizes& sizes, int rows, int threads, Arena& arena)
    : matmuls_(kernels, sizes.matrices, rows * sizes.chosen, threads, arena),
      choices_(arena.take<Choice>(int64_t{rows} * sizes.chosen)),
      sources_(arena.take<int>(int64_t{rows} * sizes.chosen)),
      inner_(arena.take<float>(Rows::stride_for(sizes.inner_width) * rows * sizes.chosen)),
      results_(arena.take<float>(Rows::stride_for(sizes.output_width) * rows * sizes.chosen)),
      next_rows_(sizes.experts),
      groups_(sizes.experts) {}

void ChosenExperts::sort_choices(int rows, int chosen, int experts) {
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

void ChosenExperts::add(const Context& context, const step::ExpertStacks& stacks, Rows x, float* out,
                        int64_t out_stride) {
  sort_choices(x.count, stacks.chosen, stacks.count);
  const Rows inner{inner_, x.count * stacks.chosen, context.matrices[stacks.inner.parts[0].matrix].rows()};
  const Rows results{results_, inner.count, context.matrices[stacks.down.parts[0].matrix].rows()};
  matmuls_.run_groups(context, stacks.inner, groups_, x, sources_, inner, &stacks.down);
  matmuls_.run_groups(context, stacks.down, groups_, inner, nullptr, results);
  // The results lie in the caches of all threads, so even one row is worth sharing out.
  constexpr int kRunColumns = 128;
  const int runs = x.count < context.pool.size() ? ceil_div(results.width, kRunColumns) : 1;
  context.pool.run(x.count * runs, [&](int task, int /*thread*/) {
    const int row = task / runs;
    const int first = task % runs * kRunColumns;
    const int end = task % runs + 1 < runs ? first + kRunColumns : results.width;
    float* sums = out + row * out_stride;
    for (const Choice choice : choices_of(stacks, row)) {
      const float* result = results[choice.sorted_row];
      for (int i = first; i < end; ++i) sums[i] += choice.weight * result[i];
    }
  });
}

}  // namespace ingot::cpu
