#pragma once

#include <memory>
#include <string>

#include "device/mlx/paged_attention.hpp"

namespace ingot::mlx_device {

/// Runs a small case of each shape of attention in `plan`, with the kernels and with MLX's own attention.
/// Returns why the kernels must not be used, or nothing if they compile and agree.
std::string check_paged_kernels(const std::shared_ptr<PagedKernels>& kernels, const Plan& plan, bool int8);

}  // namespace ingot::mlx_device
