// A warp chooses the experts of a row, and takes a place in each one's queue. The queues are then laid end to
// end. The order within an expert depends on timing, but no result depends on that order.
#include "device/cuda/kernels/choice.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = kExpertSlots;
constexpr int kWarps = kThreads / 32;

/// `count` is that of the thread's expert. `blocks` share the work.
__device__ void sort_choices(const Routing& routing, int rows, int count, int block, int blocks) {
  __shared__ int starts[kThreads];
  const int expert = threadIdx.x;
  const int size = routing.group_size(rows);
  uint64_t total = 0;
  const uint64_t before =
      sum_before(uint64_t{static_cast<uint32_t>(ceil_div(count, size))} << 32 | count, total);
  const int first = starts[expert] = static_cast<int>(before & 0xffffffff);
  if (block == 0) {
    ExpertGroup* group = routing.groups + (before >> 32);
    for (int done = 0; done < count; done += size) *group++ = {expert, first + done, min(size, count - done)};
    for (int i = static_cast<int>(total >> 32) + threadIdx.x; i < routing.most_groups(rows); i += kThreads)
      routing.groups[i] = {};
  }
  __syncthreads();
#pragma unroll 4
  for (int i = block * kThreads + threadIdx.x; i < rows * routing.chosen; i += blocks * kThreads) {
    const int ticket = routing.tickets[i];
    routing.order[starts[ticket % kExpertSlots] + ticket / kExpertSlots] = i;
  }
}

/// With `sorts`, the last block to finish does that.
__global__ void __launch_bounds__(kThreads)
    route_kernel(const __grid_constant__ Routing routing, int rows, bool sorts) {
  __shared__ int own_counts[kThreads];
  __shared__ int32_t chosen[kWarps][kMostChosen];
  let_next_start();
  own_counts[threadIdx.x] = 0;
  __syncthreads();
  int* counts = gridDim.x == 1 ? own_counts : routing.counts;
  await_previous();
  if (const int row = blockIdx.x * kWarps + threadIdx.x / 32; row < rows) {
    int32_t* own = chosen[threadIdx.x / 32];
    choose_experts(routing, row, own);
    const int rank = threadIdx.x % 32;
    const int expert = own[min(rank, routing.chosen - 1)];
    const int ticket = rank < routing.chosen ? atomicAdd(counts + expert, 1) * kExpertSlots + expert : 0;
    const float weight = weigh_expert(routing, row, expert);
    if (rank < routing.chosen) {
      routing.weights[row * routing.chosen + rank] = weight;
      routing.tickets[row * routing.chosen + rank] = ticket;
    }
  }
  if (gridDim.x == 1) {
    __syncthreads();
  } else if (!sorts || !arrives_last(routing.counts + kExpertSlots, gridDim.x)) {
    return;
  }
  const int count = counts[threadIdx.x];
  counts[threadIdx.x] = 0;
  sort_choices(routing, rows, count, 0, 1);
}

__global__ void __launch_bounds__(kThreads) sort_kernel(const __grid_constant__ Routing routing, int rows) {
  let_next_start();
  await_previous();
  sort_choices(routing, rows, routing.counts[threadIdx.x], blockIdx.x, gridDim.x);
  if (arrives_last(routing.counts + kExpertSlots, gridDim.x)) routing.counts[threadIdx.x] = 0;
}

}  // namespace

void route(const Queue& queue, const Routing& routing, int rows) {
  constexpr int kMostChoicesOfOneBlock = 2048;
  const int choices = rows * routing.chosen;
  const bool sorts = choices <= kMostChoicesOfOneBlock;
  launch<route_kernel>(queue, ceil_div(rows, kWarps), kThreads, 0, routing, rows, sorts);
  if (!sorts) launch<sort_kernel>(queue, ceil_div(choices, kThreads), kThreads, 0, routing, rows);
}

}  // namespace ingot::cuda
