#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

/// One of the visible NVIDIA GPUs. Throws `ErrorCode::unsupported`, with the reason, if it cannot be used.
/// If `deterministic`, no row's result depends on its batch.
std::unique_ptr<Device> make_cuda_device(int index = 0, bool deterministic = false);

}  // namespace ingot
