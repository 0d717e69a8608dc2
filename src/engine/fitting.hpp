// What a user could change so that a model fits its memory budget.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/opening.hpp"

namespace ingot {

/// The plan that a load would get. Throws as the load would.
MemoryPlan plan_beside_draft(const Device& device, const OpenedModel& model, const Checkpoints& checkpoints,
                             const LoadOptions& options);

/// As `Inspection::suggestions`. Each has been planned, and found to fit.
std::vector<std::string> suggest_fits(const Machine& machine, const Checkpoints& checkpoints,
                                      const LoadOptions& options);

/// Runs `work`. If that finds the budget too small, the error also says which limit set it, and what would
/// fit.
void with_suggestions(const Machine& machine, const Checkpoints& checkpoints, const LoadOptions& options,
                      const std::function<void()>& work);

}  // namespace ingot
