#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

/// The first visible NVIDIA GPU. Throws `ErrorCode::unsupported`, with the reason, if there is none to use.
std::unique_ptr<Device> make_cuda_device();

}  // namespace ingot
