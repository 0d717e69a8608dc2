// How many layers keep their experts in the host's memory, where a GPU cannot hold them all.
#pragma once

#include "engine/opening.hpp"

namespace ingot {

/// Places so many, or all that the model has. Throws if the device cannot.
void place_experts(const Device& device, OpenedModel& model, int layers);

/// If the model would be refused in `budget_bytes`, or left a very short context, places the fewest with
/// which it has a usual one and large steps. If no number is enough, it places as many as the host holds.
void place_experts_to_fit(const Device& device, OpenedModel& model, int64_t budget_bytes);

/// Asks for large steps if experts have been placed, and `budget_bytes` has room for them.
void ask_for_large_steps(const Device& device, OpenedModel& model, int64_t budget_bytes);

}  // namespace ingot
