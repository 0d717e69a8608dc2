#pragma once

#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

struct Choice {
  int expert;
  float weight;
};

/// A lane looks at `Each` logits.
template <int Each>
__device__ Choice choose_among(const Routing& routing, int row) {
  const int lane = threadIdx.x % 32;
  const float* logits = routing.logits + row * routing.logit_stride;
  uint32_t ordinals[Each];  // 0 once taken, or past the last expert
#pragma unroll
  for (int i = 0; i < Each; ++i)
    ordinals[i] = 32 * i + lane < routing.experts ? ordinal_of(__ldcg(logits + 32 * i + lane)) : 0;

  // Lane r ends up with the expert of rank r.
  int expert = 0;
  float logit = -INFINITY;
  for (int rank = 0; rank < routing.chosen; ++rank) {
    uint32_t own = 0;
    int index = 0;
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      if (ordinals[i] > own) own = ordinals[i], index = 32 * i + lane;
    }
    const uint32_t best = __reduce_max_sync(kWholeWarp, own);
    const int winner = __reduce_min_sync(kWholeWarp, own == best ? index : INT_MAX);
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      if (32 * i + lane == winner) ordinals[i] = 0;
    }
    if (lane == rank) expert = winner, logit = from_ordinal(best);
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
  return {expert, weight / total * (routing.scales != nullptr ? routing.scales[expert] : 1)};
}

/// A warp routes one row, and lane r gets the choice of rank r. It reads the logits past L1, which may still
/// hold an earlier layer's.
__device__ inline Choice choose(const Routing& routing, int row) {
  if (routing.experts <= 32) return choose_among<1>(routing, row);
  if (routing.experts <= 128) return choose_among<4>(routing, row);
  return routing.experts <= 256 ? choose_among<8>(routing, row)
                                : choose_among<kMostExperts / 32>(routing, row);
}

}  // namespace ingot::cuda
