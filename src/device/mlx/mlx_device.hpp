#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

bool mlx_has_gpu();

/// Runs on MLX's default device: the GPU where there is one, else the CPU. `threads` read the weights; 0 is
/// one a usable core.
std::unique_ptr<Device> make_mlx_device(int threads);

}  // namespace ingot
