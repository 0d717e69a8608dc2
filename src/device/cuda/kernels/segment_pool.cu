// A block takes 64 columns of one readout. Its threads have eight each, and take turns along the rows.
#include "device/cuda/kernels/run.cuh"
#include "device/cuda/kernels/segment_pool.hpp"

namespace ingot::cuda {
namespace {

constexpr int kPoolTurns = 32;

__global__ void segment_pool_kernel(SegmentPool pool, const int32_t* rows, const int32_t* offsets) {
  __shared__ float parts[kPoolTurns][kPadding];
  let_next_start();
  const int count = offsets[blockIdx.x] + 1;
  const int64_t first = rows[blockIdx.x] + 1 - count;
  const int column = blockIdx.y * kPadding;
  const bool is_max = pool.gathering == Gathering::max;
  const auto combined = [&](float a, float b) { return !is_max ? a + b : b > a || isnan(b) ? b : a; };
  Run own;
#pragma unroll
  for (float& value : own.values) value = is_max ? -INFINITY : 0;
  await_previous();
#pragma unroll 4
  for (int row = threadIdx.x / 8; row < count; row += kPoolTurns) {
    const Run x = Run::load(pool.input, (first + row) * pool.stride + column + threadIdx.x % 8 * 8);
#pragma unroll
    for (int i = 0; i < 8; ++i) own.values[i] = combined(own.values[i], x.values[i]);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) parts[threadIdx.x / 8][threadIdx.x % 8 * 8 + i] = own.values[i];
  __syncthreads();
  if (threadIdx.x >= kPadding) return;
  float result = parts[0][threadIdx.x];
  for (int turn = 1; turn < kPoolTurns; ++turn) result = combined(result, parts[turn][threadIdx.x]);
  pool.output[int64_t{blockIdx.x} * pool.stride + column + threadIdx.x] =
      is_max ? result : result / static_cast<float>(count);
}

}  // namespace

void pool_segments(const Queue& queue, const SegmentPool& pool, const int32_t* rows, const int32_t* offsets,
                   int readouts) {
  launch<segment_pool_kernel>(queue, dim3(readouts, pool.stride / kPadding), 8 * kPoolTurns, 0, pool, rows,
                              offsets);
}

}  // namespace ingot::cuda
