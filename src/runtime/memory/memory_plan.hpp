// Divides a memory budget among weights, scratch, page pools and state slots.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/device.hpp"
#include "runtime/cache/group_cache.hpp"
#include "runtime/cache/state_cache.hpp"

namespace ingot {

struct MemoryRequest {
  int64_t budget_bytes = 0;
  int context_tokens = 0;
  bool context_may_shrink = false;
  int max_running = 0;  // 0 for the device's choice
  bool int8_cache = false;
  int image_tokens = 0;  // the most of one image, if the plan has a tower
  bool images_may_shrink = false;
  int64_t spare_bytes =
      0;  // of the budget, to leave unspent; no more than a third of what the least plan leaves
  bool whole_texts = false;  // A step holds whole sequences, and nothing is kept from one step to the next.
  int wanted_rows = 0;       // Steps keep this size even if their scratch then shortens the context.
  int64_t host_budget_bytes = INT64_MAX;  // for `Footprint::host_bytes`
};

struct MemoryPlan {
  CompileOptions options;
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  std::vector<GroupLayout> groups;
  int64_t state_bytes = 0;  // of one slot
  int image_tokens = 0;     // to scale images to; `options` has less if the context is shorter
  int64_t host_bytes = 0;   // which are no part of the total

  StateLayout states() const { return {options.state_slots, state_bytes}; }
  /// Whether a sequence keeps all its tokens in `group`, rather than a window.
  bool holds_context(const GroupLayout& group) const {
    return group.window == 0 || group.window >= options.context_tokens;
  }
  int64_t cache_bytes() const;
  int64_t total_bytes() const { return weight_bytes + scratch_bytes + cache_bytes(); }
};

/// The device's preferred limits with pools for one sequence of the whole context, whatever the budget.
MemoryPlan unbounded_memory_plan(const Device& device, const Plan& plan, const MemoryRequest& request);

/// What the model needs to be of use: steps of a moderate size, and unless the request insists on more, one
/// sequence and one image of a usual length.
int64_t modest_bytes(const Device& device, const Plan& plan, MemoryRequest request);

/// A plan within the budget, whose pools hold at least one sequence of its context. Throws
/// `ErrorCode::out_of_memory`, with the sizes, if there is none.
MemoryPlan plan_memory(const Device& device, const Plan& plan, MemoryRequest request);

}  // namespace ingot
