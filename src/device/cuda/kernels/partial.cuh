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

/// Four channels of a head's attention over some of the keys.
struct Partial {
  float4 output{};
  float largest = Softmax<64, 1>::kNoScore;
  float total = 0;

  /// Merges `count` partials that lie `stride` floats apart.
  template <int Channels>
  __device__ static Partial merge(const float* head, int channel, int stride, int count) {
    constexpr int kTogether = 8;  // loads in flight
    Partial merged;
    for (int first = 0; first < count; first += kTogether) {
      Partial parts[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (first + i >= count) continue;
        const float* part = head + (first + i) * stride;
        const float2 statistics = *reinterpret_cast<const float2*>(part + Channels);
        parts[i] = {*reinterpret_cast<const float4*>(part + channel), statistics.x, statistics.y};
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (first + i < count) merged.add(parts[i]);
      }
    }
    return merged;
  }

  __device__ void add(const Partial& other) {
    const float best = fmaxf(largest, other.largest);
    const float a = fast_exp2(largest - best);
    const float b = fast_exp2(other.largest - best);
    output = {a * output.x + b * other.output.x, a * output.y + b * other.output.y,
              a * output.z + b * other.output.z, a * output.w + b * other.output.w};
    total = a * total + b * other.total;
    largest = best;
  }

  __device__ void write_result(const Attention& attention, int row, int head, int channel) const {
    const float factor = final_factor(attention, head, largest, total);
    const int column = head * attention.head_size + channel;
    write_pair(attention, row, column, output.x * factor, output.y * factor);
    write_pair(attention, row, column + 2, output.z * factor, output.w * factor);
  }
};

}  // namespace ingot::cuda
