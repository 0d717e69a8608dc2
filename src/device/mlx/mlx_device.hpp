#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

namespace mlx_device {
class PagedKernels;
}

bool mlx_has_metal();
/// False for MLX's CUDA build.
bool mlx_uses_host_memory();

/// Runs on MLX's default device: the GPU where there is one, else the CPU. `threads` read the weights; 0 is
/// one a usable core.
std::unique_ptr<Device> make_mlx_device(int threads);
/// With these in place of the GPU's paged kernels.
std::unique_ptr<Device> make_mlx_device(int threads, std::shared_ptr<mlx_device::PagedKernels> kernels);

}  // namespace ingot
