// The softmax that `attention_wgmma.cu` and `attention_ordered.cu` share, so that they give the same bits.
//
// A weight is 2 to the power of its score less the row's base. Floats are as exact at any size, so the base
// is only raised once a score passes it by `kHeadroom`. While it can be zero, nothing is subtracted at all.
#pragma once

#include "device/cuda/kernels/partial.cuh"

namespace ingot::cuda {

constexpr float kHeadroom = 60;

/// `top` is the row's largest score in a block of keys. Returns what earlier weights must be multiplied by.
__device__ inline float raise_base(float& base, float top) {
  constexpr float kNearZero = 40;
  const float old = base;
  if (top > old + kHeadroom) base = fabsf(top) < kNearZero ? 0 : top;
  return fast_exp2(old - base);
}

/// A lane's part of the attention of 16 queries, as the tensor cores leave it. Index `half` is the lane's
/// query l / 4 or the one eight below.
template <int Count>
struct WeightedSums {
  float output[Count] = {};  // not yet divided by the total
  float bases[2] = {kNoScore, kNoScore};
  float totals[2] = {};  // of this lane's weights, until `EarlierSplits::finish`
};

/// What the fixed splits of the keys have come to so far. It is volatile to keep it out of the registers.
template <int Count>
class EarlierSplits {
 public:
  /// Takes the sums in, and starts them afresh.
  __device__ void take(WeightedSums<Count>& sums) {
    finish(sums);
#pragma unroll
    for (int i = 0; i < Count; ++i) kept_[i] = sums.output[i];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      kept_[Count + half] = sums.bases[half], kept_[Count + 2 + half] = sums.totals[half];
    sums = {};
    any_ = true;
  }

  /// Makes the sums those of all splits and lanes, as `Partial::add` would.
  __device__ void finish(WeightedSums<Count>& sums) const {
#pragma unroll
    for (float& total : sums.totals) total = lane_sum<4>(total);
    if (!any_) return;
    Blend blends[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      blends[half] = Blend::of(kept_[Count + half], sums.bases[half]);
      sums.bases[half] = blends[half].base;
      sums.totals[half] = blends[half](kept_[Count + 2 + half], sums.totals[half]);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) sums.output[i] = blends[i / 2 % 2](kept_[i], sums.output[i]);
  }

 private:
  volatile float kept_[Count + 4];
  bool any_ = false;
};

}  // namespace ingot::cuda
