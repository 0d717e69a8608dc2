// The kernels of AMX, from their own source, on a processor that has only AVX-512.
#pragma once

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {

extern const MatrixKernels kEmulatedAmxKernels;

}  // namespace ingot::cpu
