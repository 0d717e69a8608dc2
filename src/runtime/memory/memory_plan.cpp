#include "runtime/memory/memory_plan.hpp"

#include <algorithm>
#include <optional>

#include "base/fail.hpp"
#include "runtime/prompt_images.hpp"

namespace ingot {
namespace {

constexpr int kLeastRows = 8;
constexpr int kLeastContext = 64;
constexpr int kLeastImageTokens = 64;
constexpr double kMostPages = 1 << 26;
/// Images, and then steps, shrink until their scratch takes at most one part in this many of what the
/// smallest would leave.
constexpr int kScratchDivisor = 3;
constexpr int kSpareDivisor = 3;  // see `MemoryRequest::spare_bytes`
/// Pools have room for an idle context for every so many that may run, and for one at least.
constexpr int kRunningPerIdle = 4;
/// Where memory is short, it is divided among pools and slots as sequences of this length use it.
constexpr int kUsualTokens = 8192;
/// Before that, as many sequences as may run get a slot and a window, if each can have this many tokens.
constexpr int kShortTokens = 2048;
/// There is an idle window and snapshot for each sequence that may run, and at least so many.
constexpr int kLeastIdle = 16;
/// A chat's own state, and snapshots at its system prompt, its last message and the reply before.
constexpr int kLeastSlots = 4;
/// One slot in this many is left to snapshots, however many requests wait.
constexpr int kSlotsPerSnapshot = 4;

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

/// The most that the scheduler holds of images that are encoded and have yet to run.
int64_t feature_bytes(const Plan& plan, const CompileOptions& options) {
  if (!plan.tower) return 0;
  return int64_t{sizeof(float)} * plan.tower->feature_width() * (options.limits.rows + options.image_tokens);
}

/// With pools for one sequence.
MemoryPlan least_plan(const Device& device, const Plan& plan, const MemoryRequest& request,
                      const StepLimits& limits, int context) {
  CompileOptions options{limits, context, request.int8_cache};
  options.image_tokens = std::min(request.image_tokens, context);
  if (image_layout(plan).whole)
    options.limits.rows = std::max(limits.rows, options.image_tokens + limits.segments);
  if (request.whole_texts) options.limits.rows = std::max(limits.rows, context);
  const Footprint footprint = device.footprint(plan, options);
  MemoryPlan result{options, footprint.weight_bytes, footprint.scratch_bytes + feature_bytes(plan, options)};
  result.image_tokens = request.image_tokens;
  result.host_bytes = footprint.host_bytes;
  result.state_bytes = footprint.state_bytes;
  if (footprint.state_bytes > 0) result.options.state_slots = kLeastSlots;
  for (size_t g = 0; g < plan.groups.size(); ++g) {
    GroupLayout group{plan.groups[g].window, footprint.pages[g].tokens, footprint.pages[g].bytes};
    // Whole texts need the null page, and each may leave its last page partly empty.
    group.pages = request.whole_texts ? 1 + options.limits.rows / group.page_tokens + limits.segments
                                      : group.least_pool(options.context_tokens, options.limits.rows);
    result.groups.push_back(group);
  }
  return result;
}

/// The sequences, running or idle, for which a window and a slot are of use.
int resumable_count(const StepLimits& limits) {
  return limits.segments + std::max(limits.segments, kLeastIdle);
}

/// `plan` with `part` of the pools and slots that it could use if its sequences had `tokens` each.
MemoryPlan grown(MemoryPlan plan, double part, double tokens) {
  const StepLimits& limits = plan.options.limits;
  const double contexts = limits.segments + std::max(limits.segments / kRunningPerIdle, 1);
  const double resumable = resumable_count(limits);
  const auto grow = [&](int& count, double wanted) {
    count = std::max(count, static_cast<int>(std::min(part * wanted, kMostPages)));
  };
  for (GroupLayout& group : plan.groups) {
    // A step that runs ahead takes its pages before the last one has given any back.
    const double windows = resumable * (group.peak_pages(plan.options.context_tokens, 1) + 1) +
                           ceil_div(2 * limits.rows, group.page_tokens);
    grow(group.pages, plan.holds_context(group) ? contexts * (tokens / group.page_tokens + 2) : windows);
  }
  if (plan.state_bytes > 0) grow(plan.options.state_slots, resumable);
  return plan;
}

/// What a context that may shrink leaves for more windows and slots, so that it does not run alone: up to
/// half of what it takes itself.
int64_t reserve_for_others(const MemoryPlan& least) {
  const MemoryPlan most = grown(least, 1, 0);
  int64_t wanted_bytes = (most.options.state_slots - least.options.state_slots) * least.state_bytes;
  int64_t context_bytes = 0;
  for (size_t g = 0; g < least.groups.size(); ++g) {
    const GroupLayout& group = least.groups[g];
    if (group.window == 0) context_bytes += group.pages * group.page_bytes;
    if (!least.holds_context(group)) wanted_bytes += (most.groups[g].pages - group.pages) * group.page_bytes;
  }
  return std::min(wanted_bytes, context_bytes / 2);
}

/// The plan with the longest context from `least` up to the request's that fits, if any does.
std::optional<MemoryPlan> longest_fit(const Device& device, const Plan& plan, const MemoryRequest& request,
                                      const StepLimits& limits, int least) {
  const int shortest = least;
  std::optional<MemoryPlan> best;
  for (int most = request.context_tokens, context = most; least <= most;
       context = least + (most - least) / 2) {
    MemoryPlan candidate = least_plan(device, plan, request, limits, context);
    const int64_t reserve = context > shortest ? reserve_for_others(candidate) : 0;
    if (candidate.total_bytes() + reserve <= request.budget_bytes) {
      best = std::move(candidate);
      least = context + 1;
    } else {
      most = context - 1;
    }
  }
  return best;
}

/// The largest value from `least` to `most` that `fits`, which `least` does.
template <class Fits>
double largest(double least, double most, const Fits& fits) {
  constexpr int kHalvings = 48;
  if (fits(most)) return most;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (least + most) / 2;
    (fits(middle) ? least : most) = middle;
  }
  return least;
}

/// The `part` for `grown` at which every sequence that may run has a window, and a slot beside the
/// snapshots'.
double part_for_all_to_run(const MemoryPlan& plan) {
  const int running = plan.options.limits.segments;
  const int snapshots = plan.state_bytes > 0 ? ceil_div(running, kSlotsPerSnapshot - 1) : 0;
  return (running + snapshots + 0.5) / resumable_count(plan.options.limits);  // `grown` rounds down.
}

/// Spends the budget on short sequences until all can run, then on more of the usual length, then on longer
/// ones.
MemoryPlan fill_budget(MemoryPlan plan, int64_t budget_bytes) {
  const auto fits = [&](double part, double tokens) {
    return grown(plan, part, tokens).total_bytes() <= budget_bytes;
  };
  const int context = plan.options.context_tokens;
  const int brief = std::min(context, kShortTokens);
  plan = grown(plan, largest(0, part_for_all_to_run(plan), [&](double value) { return fits(value, brief); }),
               brief);
  const int usual = std::min(context, kUsualTokens);
  const double part = largest(0, 1, [&](double value) { return fits(value, usual); });
  return grown(plan, part, largest(usual, context, [&](double value) { return fits(part, value); }));
}

/// No more sequences run than have a slot.
void limit_running(const Device& device, const Plan& plan, MemoryPlan& memory) {
  const int slots = memory.options.state_slots;
  if (slots == 0) return;
  int& segments = memory.options.limits.segments;
  segments = std::min(segments, slots - slots / kSlotsPerSnapshot);
  memory.scratch_bytes =
      device.footprint(plan, memory.options).scratch_bytes + feature_bytes(plan, memory.options);
}

/// Halves the bound on an image until it leaves room for the caches and for steps.
int fitting_image_tokens(const Device& device, const Plan& plan, MemoryRequest request,
                         const StepLimits& limits, int context) {
  const int most = request.image_tokens;
  const auto plan_with = [&](int image_tokens, int context_tokens) {
    request.image_tokens = image_tokens;
    return least_plan(device, plan, request, limits, context_tokens);
  };
  const MemoryPlan least = plan_with(std::min(most, kLeastImageTokens), context);
  const int64_t room = request.budget_bytes - least.total_bytes();
  int tokens = most;
  for (; tokens > least.image_tokens; tokens = std::max(tokens / 2, least.image_tokens)) {
    const int64_t extra =
        plan_with(tokens, std::max(context, std::min(tokens, request.context_tokens))).total_bytes() -
        least.total_bytes();
    if (extra <= room / kScratchDivisor) break;
  }
  return tokens;
}

}  // namespace

int64_t MemoryPlan::cache_bytes() const {
  int64_t bytes = options.state_slots * state_bytes;
  for (const GroupLayout& group : groups) bytes += group.pages * group.page_bytes;
  return bytes;
}

MemoryPlan unbounded_memory_plan(const Device& device, const Plan& plan, const MemoryRequest& request) {
  const StepLimits limits = preferred_limits(device, request.max_running);
  return least_plan(device, plan, request, limits, request.context_tokens);
}

int64_t modest_bytes(const Device& device, const Plan& plan, MemoryRequest request) {
  constexpr int kModestRows = 256;
  constexpr int kUsualImageTokens = 1024;
  StepLimits limits = preferred_limits(device, request.max_running);
  while (limits.rows > std::max(kModestRows, request.wanted_rows)) limits = halve(limits);
  if (request.images_may_shrink) request.image_tokens = std::min(request.image_tokens, kUsualImageTokens);
  const int context =
      request.context_may_shrink ? std::min(request.context_tokens, kUsualTokens) : request.context_tokens;
  const MemoryPlan least = least_plan(device, plan, request, limits, context);
  if (request.wanted_rows > 0)
    return least.total_bytes() + (request.context_may_shrink ? reserve_for_others(least) : 0);
  // `plan_memory` gives larger steps their part before the context has its own.
  const int64_t cache_bytes = least.cache_bytes() + reserve_for_others(least);
  return least.weight_bytes + least.scratch_bytes + cache_bytes * kScratchDivisor / (kScratchDivisor - 1);
}

MemoryPlan plan_memory(const Device& device, const Plan& plan, MemoryRequest request) {
  const int least_context =
      request.context_may_shrink ? std::min(request.context_tokens, kLeastContext) : request.context_tokens;
  std::vector<StepLimits> sizes{preferred_limits(device, request.max_running)};
  while (sizes.back().rows > kLeastRows) sizes.push_back(halve(sizes.back()));
  if (request.images_may_shrink)
    request.image_tokens = fitting_image_tokens(device, plan, request, sizes.back(), least_context);
  const MemoryPlan least = least_plan(device, plan, request, sizes.back(), least_context);
  if (least.host_bytes > request.host_budget_bytes) {
    fail(ErrorCode::out_of_memory,
         "the experts that go to the CPU need at least {} of the host's memory, but it has {} to spare",
         format_bytes(least.host_bytes), format_bytes(request.host_budget_bytes));
  }
  request.budget_bytes -= std::clamp<int64_t>((request.budget_bytes - least.total_bytes()) / kSpareDivisor, 0,
                                              request.spare_bytes);
  const int64_t room = request.budget_bytes - least.weight_bytes - least.scratch_bytes;
  for (const StepLimits& limits : sizes) {
    std::optional<MemoryPlan> fit = longest_fit(device, plan, request, limits, least_context);
    if (!fit) continue;
    const MemoryPlan smallest = least_plan(device, plan, request, sizes.back(), fit->options.context_tokens);
    if (&limits != &sizes.back() && limits.rows > request.wanted_rows &&
        fit->scratch_bytes - smallest.scratch_bytes > room / kScratchDivisor)
      continue;
    if (request.whole_texts) return *fit;
    MemoryPlan memory = fill_budget(*fit, request.budget_bytes);
    limit_running(device, plan, memory);
    return memory;
  }
  fail(ErrorCode::out_of_memory,
       "the model needs {} of memory ({} of weights, {} of scratch, {} of cache for a context of {} tokens), "
       "but the budget has {}{}",
       format_bytes(least.total_bytes()), format_bytes(least.weight_bytes), format_bytes(least.scratch_bytes),
       format_bytes(least.cache_bytes()), least_context, format_bytes(request.budget_bytes),
       least.host_bytes > 0
           ? fmt::format(", even with {} of experts on the CPU", format_bytes(least.host_bytes))
           : "");
}

}  // namespace ingot
