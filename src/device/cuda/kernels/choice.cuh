#pragma once

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

struct Choice {
  int expert;
  float weight;
};

/// Takes the experts of all but the open groups out of the choice. Lane g judges group g.
template <int Each>
__device__ void close_groups(const Routing& routing, int candidates, uint32_t (&ordinals)[Each]) {
  const int lane = threadIdx.x % 32;
  const int size = candidates / routing.sigmoid.groups;
  int groups[Each];
#pragma unroll
  for (int i = 0; i < Each; ++i) groups[i] = (Each * lane + i) / size;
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

/// Turns the ordinals of the logits into those of what a sigmoid router chooses by.
template <int Each>
__device__ void find_merits(const Routing& routing, int candidates, uint32_t (&ordinals)[Each]) {
  const int first = Each * (threadIdx.x % 32);
  float biases[Each] = {};
  if (routing.sigmoid.bias != nullptr) {
#pragma unroll
    for (int i = 0; i < Each; ++i) biases[i] = routing.sigmoid.bias[min(first + i, candidates - 1)];
  }
#pragma unroll
  for (int i = 0; i < Each; ++i)
    ordinals[i] =
        ordinal_of(sigmoid(from_ordinal(ordinals[i])) + biases[i]) * (first + i < candidates ? 1 : 0);
  if (routing.sigmoid.open_groups < routing.sigmoid.groups) close_groups(routing, candidates, ordinals);
}

/// A lane looks at `Each` consecutive logits.
template <int Each>
__device__ Choice choose_among(const Routing& routing, int row) {
  const int lane = threadIdx.x % 32;
  const float* logits = routing.logits + row * routing.logit_stride;
  const int candidates = routing.experts - routing.shares;
  const int ranks = routing.chosen - routing.shares;
  const float shared_logit = routing.shares ? __ldcg(logits + candidates) : 0;
  uint32_t ordinals[Each];  // 0 once taken, or past the last expert
#pragma unroll
  for (int i = 0; i < Each; ++i)
    ordinals[i] = Each * lane + i < candidates ? ordinal_of(__ldcg(logits + Each * lane + i)) : 0;
  const bool by_sigmoid = routing.sigmoid.groups > 0;
  if (by_sigmoid) find_merits(routing, candidates, ordinals);

  // Lane r ends up with the expert of rank r.
  int expert = 0;
  float logit = -INFINITY;
#pragma unroll 1
  for (int rank = 0; rank < ranks; ++rank) {
    uint32_t own = 0;
#pragma unroll
    for (const uint32_t ordinal : ordinals) own = max(own, ordinal);
    const uint32_t best = __reduce_max_sync(kWholeWarp, own);
    int index = 0;
#pragma unroll
    for (int i = Each - 1; i >= 0; --i) index = ordinals[i] == own ? i : index;
    const int winner = __ffs(__ballot_sync(kWholeWarp, own == best)) - 1;
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      if (lane == winner && i == index) ordinals[i] = 0;
    }
    const int chosen = Each * winner + __shfl_sync(kWholeWarp, index, winner);
    if (lane == rank) expert = chosen, logit = from_ordinal(best);
  }

  const float largest = __shfl_sync(kWholeWarp, logit, 0);
  const float weight = !by_sigmoid    ? __expf(logit - largest)
                       : lane < ranks ? sigmoid(__ldcg(logits + expert))
                                      : 0;
  float total = weight;
  if (!routing.renormalize && !by_sigmoid) {
#pragma unroll
    for (const uint32_t ordinal : ordinals)
      total += ordinal != 0 ? __expf(from_ordinal(ordinal) - largest) : 0;
  }
  total = by_sigmoid && !routing.renormalize ? 1 : lane_sum(total) + routing.sigmoid.epsilon;
  if (routing.shares && lane == ranks) return {candidates, sigmoid(shared_logit)};
  return {expert, weight / total * (routing.scales != nullptr ? routing.scales[expert] : 1)};
}

/// A warp routes one row, and lane r gets the choice of rank r. It reads the logits past L1, which may still
/// hold an earlier layer's.
__device__ inline Choice choose(const Routing& routing, int row) {
  const int candidates = routing.experts - routing.shares;
  if (candidates <= 32) return choose_among<1>(routing, row);
  if (candidates <= 128) return choose_among<4>(routing, row);
  return candidates <= 256 ? choose_among<8>(routing, row) : choose_among<kMostExperts / 32>(routing, row);
}

}  // namespace ingot::cuda
