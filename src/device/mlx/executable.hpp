#pragma once

#include "device/mlx/paged_attention.hpp"
#include "plan/device.hpp"

namespace ingot::mlx_device {

Footprint footprint_of(const Plan& plan, const CompileOptions& options);

/// `kernels` may be null.
std::unique_ptr<Executable> make_executable(const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages,
                                            const std::shared_ptr<PagedKernels>& kernels, int threads,
                                            const Monitor& monitor);

}  // namespace ingot::mlx_device
