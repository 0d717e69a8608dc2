// Kernels that only move memory.
#pragma once

#include "device/cuda/kernels/attention.hpp"
#include "plan/batch.hpp"

namespace ingot::cuda {

/// Makes each copy in every cache of its group. Both lists are on the device.
void copy_pages(const Queue& queue, const PageCopy* copies, int copy_count, const PagedCache* caches,
                int cache_count);

/// Reads a buffer of zeros `passes` times in one launch, to measure the bandwidth.
void read_zeros(const Queue& queue, std::byte* data, int64_t bytes, int passes);

}  // namespace ingot::cuda
