// Attention over a part of the keys, and how the parts are merged.
#pragma once

#include "device/cuda/kernels/flash.cuh"

namespace ingot::cuda {

/// Lays the first `queries` of a warp's results out as [query][output | largest, total, padding].
template <int Channels, int Sixteens>
__device__ void spill(const Softmax<Channels, Sixteens>& softmax, int queries, float* to) {
  constexpr int kOutputs = Softmax<Channels, Sixteens>::kOutputs;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 2 * Sixteens; ++i) {
    const float total = lane_sum<4>(softmax.total[i / 2][i % 2]);
    if (8 * i + lane / 4 >= queries) continue;
    auto* row = reinterpret_cast<float2*>(to + (8 * i + lane / 4) * (kOutputs + 4));
#pragma unroll
    for (int eight = 0; eight < kOutputs / 8; ++eight) {
      const float(&values)[4] = softmax.output[i / 2][eight];
      row[4 * eight + lane % 4] = {values[i % 2 * 2], values[i % 2 * 2 + 1]};
    }
    if (lane % 4 == 0) row[kOutputs / 2] = {softmax.largest[i / 2][i % 2], total};
  }
}

/// Adds sums whose weights have different bases.
struct Blend {
  float base;
  float earlier_factor;
  float later_factor;

  __device__ static Blend of(float earlier, float later) {
    const float base = fmaxf(earlier, later);
    return {base, fast_exp2(earlier - base), fast_exp2(later - base)};
  }
  __device__ float operator()(float earlier, float later) const {
    return fmaf(earlier_factor, earlier, later_factor * later);
  }
};

/// Four channels of a head's attention over some of the keys.
struct Partial {
  float4 output{};
  float largest = kNoScore;
  float total = 0;

  /// Merges `count` partials that lie `stride` floats apart, and loads `Together` at a time.
  template <int Channels, int Together = 8>
  __device__ static Partial merge(const float* head, int channel, int stride, int count) {
    Partial merged;
    for (int first = 0; first < count; first += Together) {
      Partial parts[Together];
#pragma unroll
      for (int i = 0; i < Together; ++i) {
        const float* part = head + min(first + i, count - 1) * stride;
        const float2 statistics = *reinterpret_cast<const float2*>(part + Channels);
        parts[i] = Partial{*reinterpret_cast<const float4*>(part + channel), statistics.x, statistics.y};
      }
#pragma unroll
      for (int i = 0; i < Together; ++i) merged.add(first + i < count ? parts[i] : Partial{});
    }
    return merged;
  }

  __device__ void add(const Partial& other) {
    const Blend blend = Blend::of(largest, other.largest);
    output = {blend(output.x, other.output.x), blend(output.y, other.output.y),
              blend(output.z, other.output.z), blend(output.w, other.output.w)};
    total = blend(total, other.total);
    largest = blend.base;
  }

  __device__ void write_result(const Attention& attention, int row, int head, int channel) const {
    const float factor = final_factor(attention, head, largest, total);
    const int column = head * attention.value_size + channel;
    float4 factors{factor, factor, factor, factor};
    if (attention.gate_column != 0) {
      const uint2 gates = *reinterpret_cast<const uint2*>(gates_of(attention, row) + column);
      const float2 first = gated_factors(gates.x, factor);
      const float2 second = gated_factors(gates.y, factor);
      factors = {first.x, first.y, second.x, second.y};
    }
    *reinterpret_cast<uint2*>(attention.output + int64_t{row} * attention.output_stride + column) = {
        make_pair(output.x * factors.x, output.y * factors.y),
        make_pair(output.z * factors.z, output.w * factors.w)};
  }
};

}  // namespace ingot::cuda
