#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

/// One of the visible NVIDIA GPUs. Throws `ErrorCode::unsupported`, with the reason, if it cannot be used.
std::unique_ptr<Device> make_cuda_device(int index = 0);

}  // namespace ingot
