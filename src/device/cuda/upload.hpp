#pragma once

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Reads weights a few rows at a time, on several threads, and has the GPU pack them into zeroed memory.
void upload(const Contents& contents, const Monitor& monitor);

}  // namespace ingot::cuda
