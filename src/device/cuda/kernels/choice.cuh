#pragma once

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

struct Choice {
  int expert;
  float weight;
};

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
  const float weight = __expf(logit - largest);
  float total = weight;
  if (!routing.renormalize) {
#pragma unroll
    for (const uint32_t ordinal : ordinals)
      total += ordinal != 0 ? __expf(from_ordinal(ordinal) - largest) : 0;
  }
  total = lane_sum(total);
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
