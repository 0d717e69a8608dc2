// Which ops of a plan a GPU leaves to the CPU.
#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace ingot {

/// The layers that have routed experts. A draft layer is not counted, and stays with the device.
int routed_layers(const Plan& plan);

/// Sets `op::Experts::on_cpu` in the first so many of those, or in all if there are fewer, and clears it in
/// the rest.
void place_experts_on_cpu(Plan& plan, int layers);

/// The ops that have it set, in the order in which they run.
std::vector<const op::Experts*> experts_on_cpu(const Plan& plan);

}  // namespace ingot
