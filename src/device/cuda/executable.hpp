#pragma once

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// The device's buffer for a step's input: enough unless its page tables or penalties are unusually long.
constexpr int64_t kInputBytes = 1 << 20;

std::unique_ptr<Executable> compile(const Plan& plan, const ProgramOptions& options,
                                    const std::vector<int>& pages, const Monitor& monitor);

}  // namespace ingot::cuda
