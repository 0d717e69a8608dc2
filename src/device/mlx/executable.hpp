#pragma once

#include "plan/device.hpp"

namespace ingot::mlx_device {

Footprint footprint_of(const Plan& plan, const CompileOptions& options);

std::unique_ptr<Executable> make_executable(const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages, int threads,
                                            const Monitor& monitor);

}  // namespace ingot::mlx_device
