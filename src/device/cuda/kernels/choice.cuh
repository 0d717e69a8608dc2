#pragma once

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

/// The expert that a lane looks at in its turn `index`. Every block reads the same logits, and L2 keeps up
/// with that only if each load takes whole lines.
__device__ inline int expert_at(int index) {
  return 32 * index + static_cast<int>(threadIdx.x % 32);
}

/// Takes the experts of all but the open groups out of the choice. Lane g judges group g.
template <int Each>
__device__ void close_groups(const Routing& routing, int candidates, uint32_t (&ordinals)[Each]) {
  const int lane = threadIdx.x % 32;
  const int size = candidates / routing.sigmoid.groups;
  int groups[Each];
#pragma unroll
  for (int i = 0; i < Each; ++i) groups[i] = expert_at(i) / size;
  uint32_t sum = 0;
#pragma unroll 1
  for (int group = 0; group < routing.sigmoid.groups; ++group) {
    uint32_t first = 0;
    uint32_t second = 0;
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      const uint32_t ordinal = groups[i] == group ? ordinals[i] : 0;
      second = max(second, min(first, ordinal));
      first = max(first, ordinal);
    }
    const uint32_t best = __reduce_max_sync(kWholeWarp, first);
    const bool has_best = lane == __ffs(__ballot_sync(kWholeWarp, first == best)) - 1;
    const uint32_t next = __reduce_max_sync(kWholeWarp, has_best ? second : first);
    if (lane == group) sum = ordinal_of(from_ordinal(best) + from_ordinal(next));
  }
  int rank = 0;
#pragma unroll 1
  for (int group = 0; group < routing.sigmoid.groups; ++group) {
    const uint32_t other = __shfl_sync(kWholeWarp, sum, group);
    rank += other > sum || (other == sum && group < lane);
  }
  const uint32_t open = __ballot_sync(kWholeWarp, rank < routing.sigmoid.open_groups);
#pragma unroll
  for (int i = 0; i < Each; ++i) ordinals[i] = (open >> groups[i] % 32 & 1) != 0 ? ordinals[i] : 0;
}

/// What a router chooses by, as ordinals. Those that may not be chosen are 0. It reads the logits past L1,
/// which may still hold an earlier layer's.
template <int Each>
__device__ void find_merits(const Routing& routing, int row, uint32_t (&ordinals)[Each]) {
  const int candidates = routing.experts - routing.shares;
  const float* bias = routing.sigmoid.bias;
  float merits[Each];
  float biases[Each];
#pragma unroll
  for (int i = 0; i < Each; ++i) {
    const int expert = min(expert_at(i), candidates - 1);
    merits[i] = __ldcg(routing.logits + row * routing.logit_stride + expert);
    biases[i] = bias != nullptr ? bias[expert] : 0;
  }
  if (routing.sigmoid.groups > 0) {
#pragma unroll
    for (int i = 0; i < Each; ++i) merits[i] = sigmoid(merits[i]) + biases[i];
  }
#pragma unroll
  for (int i = 0; i < Each; ++i) ordinals[i] = expert_at(i) < candidates ? ordinal_of(merits[i]) : 0;
  if (routing.sigmoid.open_groups < routing.sigmoid.groups) close_groups(routing, candidates, ordinals);
}

/// A bit for each of the lane's ordinals that is among the warp's `count` largest. Ties go to the first.
template <int Each>
__device__ uint32_t mark_largest(const uint32_t (&ordinals)[Each], int count) {
  // Each round goes down to the next value. The subtraction wraps, which puts those below the last on top.
  uint32_t least = 0;
  uint32_t marks = 0;
  int left = count;
#pragma unroll 1
  for (;;) {
    uint32_t own = 0;
#pragma unroll
    for (const uint32_t ordinal : ordinals) own = max(own, ordinal - least);
    const uint32_t next = least + __reduce_max_sync(kWholeWarp, own);
    if (left < count && next >= least) break;
    least = next;
    if (--left == 0) break;
  }
#pragma unroll
  for (int i = 0; i < Each; ++i) marks |= ordinals[i] >= least ? 1 << i : 0;
#pragma unroll 1
  for (int extra = __reduce_add_sync(kWholeWarp, __popc(marks)) - count; extra > 0; --extra) {
    // Ties have left too many, so the last of the smallest goes again.
    uint32_t own = UINT32_MAX;
    int place = -1;
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      if ((marks >> i & 1) != 0 && ordinals[i] <= own) own = ordinals[i], place = expert_at(i);
    }
    const bool has_smallest = own == __reduce_min_sync(kWholeWarp, own);
    if (place == __reduce_max_sync(kWholeWarp, has_smallest ? place : -1)) marks &= ~(1 << place / 32);
  }
  return marks;
}

/// A lane looks at `Each` experts.
template <int Each>
__device__ void choose_among(const Routing& routing, int row, int32_t* chosen) {
  const int lane = threadIdx.x % 32;
  const int count = routing.chosen - routing.shares;
  uint32_t ordinals[Each];
  find_merits(routing, row, ordinals);
  uint32_t marks = mark_largest(ordinals, count);
  int place = 0;
#pragma unroll
  for (int bit = 1; bit <= Each; bit *= 2)
    place += bit * __popc(__ballot_sync(kWholeWarp, (__popc(marks) & bit) != 0) & ((1U << lane) - 1));
#pragma unroll 1
  for (; marks != 0; marks &= marks - 1) chosen[place++] = expert_at(__ffs(marks) - 1);
  if (routing.shares && lane == 0) chosen[count] = routing.experts - 1;
  __syncwarp();
}

/// A warp writes the experts of one row to shared memory, in an order that depends only on which they are.
__device__ inline void choose_experts(const Routing& routing, int row, int32_t* chosen) {
  const int candidates = routing.experts - routing.shares;
  if (candidates <= 32) return choose_among<1>(routing, row, chosen);
  if (candidates <= 128) return choose_among<4>(routing, row, chosen);
  if (candidates <= 256) return choose_among<8>(routing, row, chosen);
  choose_among<kMostExperts / 32>(routing, row, chosen);
}

/// By a warp whose lane r has the row's choice r, or any expert if it is past them.
__device__ inline float weigh_expert(const Routing& routing, int row, int expert) {
  const int lane = threadIdx.x % 32;
  const float* logits = routing.logits + row * routing.logit_stride;
  const bool is_routed = lane < routing.chosen - routing.shares;
  const float logit = __ldcg(logits + expert);
  const float scale = routing.scales != nullptr && is_routed ? routing.scales[expert] : 1;
  const bool by_sigmoid = routing.sigmoid.groups > 0;
  const float largest = lane_max(is_routed ? logit : -INFINITY);
  const float weight = by_sigmoid || !is_routed ? sigmoid(logit) : __expf(logit - largest);
  float total = is_routed && routing.renormalize ? weight : 0;
  if (!routing.renormalize && !by_sigmoid) {
#pragma unroll 4
    for (int i = lane; i < routing.experts - routing.shares; i += 32)
      total += __expf(__ldcg(logits + i) - largest);
  }
  total = lane_sum(total) + routing.sigmoid.epsilon;
  return (is_routed && (routing.renormalize || !by_sigmoid) ? weight / total : weight) * scale;
}

}  // namespace ingot::cuda
