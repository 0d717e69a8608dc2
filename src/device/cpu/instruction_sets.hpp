// Which kernels this processor runs.
#pragma once

#include <vector>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {

/// Fastest first. The last are the portable ones.
std::vector<Kernels> usable_kernels();

Kernels with_matrix_unit(Kernels vectors, const MatrixKernels& matrix);

}  // namespace ingot::cpu
