// A warp chooses the experts of a row. The last block to finish sorts all choices by counting. Their order
// within an expert depends on timing, but no result depends on that order.
#include "device/cuda/kernels/choice.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = kMostExperts;
constexpr int kWarps = kThreads / 32;

/// The sum of the values of all threads before this one, and in `total` of all threads.
__device__ uint64_t sum_before(uint64_t value, uint64_t& total) {
  __shared__ uint64_t warp_sums[kWarps];
  const int lane = threadIdx.x % 32;
  uint64_t sum = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const uint64_t earlier = __shfl_up_sync(kWholeWarp, sum, step);
    if (lane >= step) sum += earlier;
  }
  if (lane == 31) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == threadIdx.x / 32) sum += total;
    total += warp_sums[warp];
  }
  return sum - value;
}

__global__ void __launch_bounds__(kThreads) route_kernel(const __grid_constant__ Routing routing, int rows) {
  __shared__ int counts[kMostExperts];  // and later where each expert's next choice goes
  let_next_start();
  counts[threadIdx.x] = 0;
  await_previous();
  if (const int row = blockIdx.x * kWarps + threadIdx.x / 32; row < rows) {
    const Choice choice = choose(routing, row);
    if (const int rank = threadIdx.x % 32; rank < routing.chosen) {
      routing.choices[row * routing.chosen + rank] = choice.expert;
      routing.weights[row * routing.chosen + rank] = choice.weight;
    }
  }
  if (gridDim.x == 1) {
    __syncthreads();
  } else if (!arrives_last(routing.arrivals, gridDim.x)) {
    return;
  }

  const int choices = rows * routing.chosen;
#pragma unroll 4
  for (int i = threadIdx.x; i < choices; i += kThreads) atomicAdd(&counts[routing.choices[i]], 1);
  __syncthreads();
  const int expert = threadIdx.x;
  const int count = counts[expert];
  const int size = routing.group_size(rows);
  uint64_t total = 0;
  const uint64_t before =
      sum_before(uint64_t{static_cast<uint32_t>(ceil_div(count, size))} << 32 | count, total);
  const auto first = static_cast<int>(before & 0xffffffff);
  counts[expert] = first;
  ExpertGroup* group = routing.groups + (before >> 32);
  for (int done = 0; done < count; done += size) *group++ = {expert, first + done, min(size, count - done)};
  for (int i = static_cast<int>(total >> 32) + threadIdx.x; i < routing.most_groups(rows); i += kThreads)
    routing.groups[i] = {};
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < choices; i += kThreads)
    routing.order[atomicAdd(&counts[routing.choices[i]], 1)] = i;
}

}  // namespace

void route(const Queue& queue, const Routing& routing, int rows) {
  launch<route_kernel>(queue, ceil_div(rows, kWarps), kThreads, 0, routing, rows);
}

}  // namespace ingot::cuda
