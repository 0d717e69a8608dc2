#pragma once

#include <memory>

#include "device/cuda/cpu_share.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// A program and the memory that it points into, with the weights in place.
struct LoadedProgram {
  LoadedProgram(const Plan& plan, const ProgramOptions& options, const std::vector<int>& pages,
                const Monitor& monitor);

  Buffer weights;
  Buffer scratch;
  Buffer caches;
  Program program;
  std::unique_ptr<CpuShare> cpu;  // null if the plan places nothing there
};

/// What a `LoadedProgram` would allocate.
Footprint footprint_of(const Plan& plan, const ProgramOptions& options);

}  // namespace ingot::cuda
