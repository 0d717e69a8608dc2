#pragma once

#include <memory>
#include <vector>

#include "device/cpu/kernels.hpp"
#include "device/cpu/thread_pool.hpp"
#include "plan/device.hpp"

namespace ingot::cpu {

Footprint footprint_of(const Kernels& kernels, const Plan& plan, const CompileOptions& options, int threads);

std::unique_ptr<Executable> make_executable(const Kernels& kernels, std::shared_ptr<ThreadPool> pool,
                                            const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages, const Monitor& monitor);

}  // namespace ingot::cpu
