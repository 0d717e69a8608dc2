#include "device/cpu/experts.hpp"

#include <cmath>

namespace ingot::cpu {

ExpertsRunner::ExpertsRunner(const Kernels& kernels, const Plan& plan, int rows, int threads, Arena& arena)
    : chosen_(kernels, plan.ops<op::Experts>(), rows, threads, arena) {
  int logits = 0;
  int64_t shared_stride = 0;
  for (const op::Experts* op : plan.ops<op::Experts>()) {
    logits = std::max(logits, op->count() + (op->shared ? 1 : 0));
    if (op->shared)
      shared_stride = std::max(shared_stride, Rows::stride_for(op->shared->down.weight->columns()));
  }
  logits_ = arena.take<float>(rows * Rows::stride_for(logits));
  merits_ = arena.take<float>(threads * Rows::stride_for(2 * logits));
  shared_inner_ = arena.take<float>(shared_stride * rows);
}

void ExpertsRunner::run(const Context& context, const LinearRunner& dense, const step::Experts& experts,
                        Rows x, Rows router_input, Rows out) {
  const int count = experts.stacks.count;
  const bool weighs_shared = experts.router.parts.size() > 1;
  const Rows logits{logits_, x.count, count + (weighs_shared ? 1 : 0)};
  const Rows merits{merits_, context.pool.size(), 2 * count};
  dense.run(context, experts.router, router_input, logits);
  if (experts.shared) {
    const Rows shared_inner{shared_inner_, x.count,
                            context.matrices[experts.shared->inner.parts[0].matrix].rows()};
    dense.run(context, experts.shared->inner, x, shared_inner);
    dense.run(context, experts.shared->down, shared_inner, out);
  }
  context.for_each_row(x.count, [&](int row, int thread) {
    route(context, experts, std::span(logits[row], count), merits[thread],
          chosen_.choices_of(experts.stacks, row));
    if (weighs_shared) {
      const float weight = 1 / (1 + std::exp(-logits[row][count]));
      for (float& sum : std::span(out[row], out.width)) sum *= weight;
    } else if (!experts.shared) {
      std::fill_n(out[row], out.width, 0.0F);
    }
  });
  chosen_.add(context, experts.stacks, x, out.data, out.stride());
}

}  // namespace ingot::cpu
