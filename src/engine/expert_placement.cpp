#include "engine/expert_placement.hpp"

#include "base/fail.hpp"
#include "plan/placement.hpp"

namespace ingot {
namespace {

/// Each step of a long prompt fetches all of the CPU's experts, so the prompt's speed grows with its steps.
constexpr int kFetchingRows = 2048;
/// Moving even one layer slows a model so much that a context of this length is preferred.
constexpr int kTolerableTokens = 4096;

/// The first count from `least` up to `end` that `passes`, as all later ones do. `end` if there is none.
template <class Test>
int first_count(int least, int end, const Test& passes) {
  while (least < end) {
    const int middle = least + (end - least) / 2;
    if (passes(middle)) {
      end = middle;
    } else {
      least = middle + 1;
    }
  }
  return least;
}

/// The context that a load would get, or 0 if it would be refused.
int context_within(const Device& device, const Plan& plan, MemoryRequest request, int64_t budget_bytes) {
  request.budget_bytes = budget_bytes;
  try {
    return plan_memory(device, plan, request).options.context_tokens;
  } catch (const Error&) {
    return 0;
  }
}

MemoryRequest with_large_steps(MemoryRequest request) {
  request.wanted_rows = kFetchingRows;
  return request;
}

}  // namespace

void place_experts(const Device& device, OpenedModel& model, int layers) {
  Plan& plan = model.definition.plan;
  if (layers == 0 || routed_layers(plan) == 0 || device.cpu_experts() == CpuExperts::always) return;
  if (device.cpu_experts() == CpuExperts::never)
    fail(ErrorCode::unsupported, "only the cuda device can leave experts to the CPU, and this is {}",
         device.name());
  place_experts_on_cpu(plan, layers);
}

void place_experts_to_fit(const Device& device, OpenedModel& model, int64_t budget_bytes) {
  Plan& plan = model.definition.plan;
  const int layers = routed_layers(plan);
  const int tolerable = std::min(kTolerableTokens, model.memory.context_tokens);
  if (layers == 0 || context_within(device, plan, model.memory, budget_bytes) >= tolerable) return;
  const int too_many = first_count(1, layers + 1, [&](int count) {
    place_experts_on_cpu(plan, count);
    return unbounded_memory_plan(device, plan, model.memory).host_bytes > model.memory.host_budget_bytes;
  });
  const int enough = first_count(1, too_many, [&](int count) {
    place_experts_on_cpu(plan, count);
    return modest_bytes(device, plan, with_large_steps(model.memory)) <= budget_bytes;
  });
  place_experts_on_cpu(plan, std::min(enough, too_many - 1));
  // One layer too many has the load's error name the host, which is then what is short.
  if (enough == too_many && context_within(device, plan, model.memory, budget_bytes) == 0)
    place_experts_on_cpu(plan, too_many);
}

void ask_for_large_steps(const Device& device, OpenedModel& model, int64_t budget_bytes) {
  const Plan& plan = model.definition.plan;
  const MemoryRequest request = with_large_steps(model.memory);
  if (!experts_on_cpu(plan).empty() && modest_bytes(device, plan, request) <= budget_bytes)
    model.memory = request;
}

}  // namespace ingot
