#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

/// One of the visible NVIDIA GPUs. Throws `ErrorCode::unsupported`, with the reason, if it cannot be used.
/// If `deterministic`, no row's result depends on its batch. `cpu_threads` run the experts that a plan places
/// on the CPU, and is 0 for one a usable core.
std::unique_ptr<Device> make_cuda_device(int index = 0, bool deterministic = false, int cpu_threads = 0);

}  // namespace ingot
