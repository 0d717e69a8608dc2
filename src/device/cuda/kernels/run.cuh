#pragma once

#include "device/cuda/kernels/primitives.cuh"
#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {

/// Eight consecutive values.
struct Run {
  float values[8];

  __device__ static Run load(const float* from) {
    const float4 a = reinterpret_cast<const float4*>(from)[0];
    const float4 b = reinterpret_cast<const float4*>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }

  __device__ static Run load(const Bf16* from) {
    const uint4 pairs = *reinterpret_cast<const uint4*>(from);
    const float2 a = split_pair(pairs.x), b = split_pair(pairs.y), c = split_pair(pairs.z),
                 d = split_pair(pairs.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }

  __device__ void store(float* to) const {
    reinterpret_cast<float4*>(to)[0] = {values[0], values[1], values[2], values[3]};
    reinterpret_cast<float4*>(to)[1] = {values[4], values[5], values[6], values[7]};
  }

  __device__ void store(Bf16* to) const {
    *reinterpret_cast<uint4*>(to) = {make_pair(values[0], values[1]), make_pair(values[2], values[3]),
                                     make_pair(values[4], values[5]), make_pair(values[6], values[7])};
  }

  /// Zeros if the operand is absent.
  __device__ static Run load(Operand from, int64_t index) {
    return from.f32 != nullptr    ? load(from.f32 + index)
           : from.bf16 != nullptr ? load(from.bf16 + index)
                                  : Run{};
  }

  __device__ void add(const Run& other) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] += other.values[i];
  }

  __device__ void multiply(const Run& weight, float factor) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] *= factor * weight.values[i];
  }

  /// In the order of `pairwise_sum`.
  __device__ float squares() const {
    const auto pair = [&](int i) { return values[i] * values[i] + values[i + 1] * values[i + 1]; };
    return (pair(0) + pair(2)) + (pair(4) + pair(6));
  }
};

}  // namespace ingot::cuda
