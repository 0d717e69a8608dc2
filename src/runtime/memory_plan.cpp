#include "runtime/memory_plan.hpp"

#include <algorithm>
#include <optional>

#include "base/fail.hpp"

namespace ingot {
namespace {

constexpr int kLeastRows = 8;
constexpr int kLeastContext = 64;
constexpr int64_t kMostPages = 1 << 26;
/// Steps shrink until their scratch takes at most one part in this many of what the smallest would leave.
constexpr int kScratchDivisor = 3;
/// Pools have room for an idle context for every so many that may run, and for one at least.
constexpr int kRunningPerIdle = 4;

StepLimits preferred_limits(const Device& device, int max_running) {
  StepLimits limits = device.preferred_limits();
  if (max_running > 0) limits.segments = max_running;
  limits.rows = std::max(limits.rows, limits.segments);
  limits.readouts = std::clamp(limits.readouts, limits.segments, limits.rows);
  return limits;
}

StepLimits halve(const StepLimits& limits) {
  const int rows = std::max(limits.rows / 2, kLeastRows);
  const int readouts = std::min(std::max(limits.readouts / 2, kLeastRows / 2), limits.readouts);
  return {.rows = rows, .segments = std::min(limits.segments, readouts), .readouts = readouts};
}

/// With pools for one sequence.
MemoryPlan least_plan(const Device& device, const Plan& plan, const CompileOptions& options) {
  const Footprint footprint = device.footprint(plan, options);
  MemoryPlan result{options, footprint.weight_bytes, footprint.scratch_bytes};
  for (size_t g = 0; g < plan.groups.size(); ++g) {
    GroupLayout group{plan.groups[g].window, footprint.pages[g].tokens, footprint.pages[g].bytes};
    group.pages = group.least_pool(options.context_tokens, options.limits.rows);
    result.groups.push_back(group);
  }
  return result;
}

/// The plan with the longest context from `least` up to the request's that fits, if any does.
std::optional<MemoryPlan> longest_fit(const Device& device, const Plan& plan, const MemoryRequest& request,
                                      const StepLimits& limits, int least) {
  std::optional<MemoryPlan> best;
  for (int most = request.context_tokens, context = most; least <= most;
       context = least + (most - least) / 2) {
    MemoryPlan candidate = least_plan(device, plan, {limits, context, request.int8_cache});
    if (candidate.total_bytes() <= request.budget_bytes) {
      best = std::move(candidate);
      least = context + 1;
    } else {
      most = context - 1;
    }
  }
  return best;
}

/// Grows the pools, all by the same part of what they could use, as far as `spare_bytes` goes.
void grow_pools(MemoryPlan& plan, int64_t spare_bytes) {
  const StepLimits& limits = plan.options.limits;
  const int context = plan.options.context_tokens;
  const int64_t idle_contexts = std::max(limits.segments / kRunningPerIdle, 1);
  std::vector<int64_t> wanted;
  double wanted_bytes = 0;
  for (const GroupLayout& group : plan.groups) {
    const int64_t others = int64_t{limits.segments - 1} * (group.peak_pages(context, 1) + 1);
    wanted.push_back(std::min(others + idle_contexts * ceil_div(context, group.page_tokens), kMostPages));
    wanted_bytes += static_cast<double>(wanted.back() * group.page_bytes);
  }
  const double part = std::min(static_cast<double>(spare_bytes) / wanted_bytes, 1.0);
  for (size_t g = 0; g < wanted.size(); ++g) {
    GroupLayout& group = plan.groups[g];
    const int64_t pages =
        std::min(static_cast<int64_t>(static_cast<double>(wanted[g]) * part), spare_bytes / group.page_bytes);
    group.pages += static_cast<int>(pages);
    spare_bytes -= pages * group.page_bytes;
  }
}

}  // namespace

int64_t MemoryPlan::cache_bytes() const {
  int64_t bytes = 0;
  for (const GroupLayout& group : groups) bytes += group.pages * group.page_bytes;
  return bytes;
}

MemoryPlan unbounded_memory_plan(const Device& device, const Plan& plan, const MemoryRequest& request) {
  const StepLimits limits = preferred_limits(device, request.max_running);
  return least_plan(device, plan, {limits, request.context_tokens, request.int8_cache});
}

MemoryPlan plan_memory(const Device& device, const Plan& plan, const MemoryRequest& request) {
  const int least_context =
      request.context_may_shrink ? std::min(request.context_tokens, kLeastContext) : request.context_tokens;
  std::vector<StepLimits> sizes{preferred_limits(device, request.max_running)};
  while (sizes.back().rows > kLeastRows) sizes.push_back(halve(sizes.back()));
  const MemoryPlan least = least_plan(device, plan, {sizes.back(), least_context, request.int8_cache});
  const int64_t room = request.budget_bytes - least.weight_bytes - least.scratch_bytes;
  for (const StepLimits& limits : sizes) {
    std::optional<MemoryPlan> fit = longest_fit(device, plan, request, limits, least_context);
    if (!fit) continue;
    if (&limits != &sizes.back() && fit->scratch_bytes - least.scratch_bytes > room / kScratchDivisor)
      continue;
    grow_pools(*fit, request.budget_bytes - fit->total_bytes());
    return std::move(*fit);
  }
  fail(ErrorCode::out_of_memory,
       "the model needs {} of memory ({} of weights, {} of scratch, {} of cache for a context of {} tokens), "
       "but the budget has {}",
       format_bytes(least.total_bytes()), format_bytes(least.weight_bytes), format_bytes(least.scratch_bytes),
       format_bytes(least.cache_bytes()), least_context, format_bytes(request.budget_bytes));
}

}  // namespace ingot
