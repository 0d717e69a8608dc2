#pragma once

#include <memory>

#include "device/mlx/paged_attention.hpp"

namespace ingot::mlx_device {

/// The files of `kernels/`, which the build embeds.
extern const char* const kMetalSource;
extern const char* const kCudaSource;
extern const char* const kHeadsSource;
extern const char* const kPagedAttentionSource;

/// Has MLX compile the kernels for Metal or CUDA, when they first run. Null on the CPU.
std::shared_ptr<PagedKernels> gpu_paged_kernels();

}  // namespace ingot::mlx_device
