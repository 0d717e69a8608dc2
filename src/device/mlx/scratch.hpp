#pragma once

#include "plan/device.hpp"

namespace ingot::mlx_device {

/// An estimate of the temporaries of the largest step. MLX allocates them as it goes, and once it reaches its
/// memory limit it waits for earlier work to free some.
int64_t scratch_bytes(const Plan& plan, const CompileOptions& options);

}  // namespace ingot::mlx_device
