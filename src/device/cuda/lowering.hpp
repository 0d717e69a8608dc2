#pragma once

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Turns the plan's graphs into `program`'s steps, fusing neighbours, and sets `program.logits`. The caches
/// and states must have their places.
void lower_graphs(const Plan& plan, int rows, int readouts, int patches, Layout& layout, Program& program);

}  // namespace ingot::cuda
