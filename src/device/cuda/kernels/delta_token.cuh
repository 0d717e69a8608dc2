// What gated delta does to one token.
#pragma once

#include "device/cuda/kernels/delta.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

__device__ inline float dot(float4 a, float4 b) {
  return fmaf(a.x, b.x, a.y * b.y) + fmaf(a.z, b.z, a.w * b.w);
}

__device__ inline float4 scaled(float4 a, float factor) {
  return {a.x * factor, a.y * factor, a.z * factor, a.w * factor};
}

__device__ inline float4 multiply_add(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

__device__ inline float4& quad(float* values) {
  return *reinterpret_cast<float4*>(values);
}

__device__ inline float4 quad(const float* values) {
  return *reinterpret_cast<const float4*>(values);
}

__device__ inline float4 four_of(uint2 pairs) {
  const float2 first = split_pair(pairs.x);
  const float2 second = split_pair(pairs.y);
  return {first.x, first.y, second.x, second.y};
}

__device__ inline float4 four_at(const Bf16* values) {
  return four_of(*reinterpret_cast<const uint2*>(values));
}

__device__ inline void store_four(Bf16* to, float4 x) {
  *reinterpret_cast<uint2*>(to) = {make_pair(x.x, x.y), make_pair(x.z, x.w)};
}

__device__ inline float4 silu(float4 x) {
  return {x.x * sigmoid(x.x), x.y * sigmoid(x.y), x.z * sigmoid(x.z), x.w * sigmoid(x.w)};
}

__device__ inline float input_at(const Delta& delta, int64_t row, int column) {
  return split_pair(delta.input[row * delta.input_stride + column]).x;
}

/// Four channels of what the convolution reads at `offset` in a segment, which before its start is in the
/// state.
__device__ inline float4 convolution_input(const Delta& delta, const DeltaSegment& segment, int offset,
                                           int channel) {
  if (offset >= 0)
    return four_at(delta.input + int64_t{segment.first_row + offset} * delta.input_stride + channel);
  if (segment.state_in == kFreshState) return {};
  return quad(delta.states + (segment.state_in + 1) * delta.state_floats() + offset * delta.sizes.channels() +
              channel);
}

/// Follows the convolution, in whole warps.
template <int KeySize>
__device__ float4 activated(float4 x, int channel, int key_channels) {
  x = silu(x);
  const float squares = lane_sum<KeySize / 4>(dot(x, x)) + 1e-6F;
  return channel < 2 * key_channels ? scaled(x, rsqrtf(channel < key_channels ? squares * KeySize : squares))
                                    : x;
}

/// `rate` is minus the exponential of the head's `decay_log`.
__device__ inline DeltaGates gates_of(const Delta& delta, int row, int head, float rate, float decay_bias) {
  const int b = delta.sizes.channels() + delta.columns() + head;
  const float time = input_at(delta, row, b + (delta.is_mamba() ? 0 : delta.sizes.value_heads)) + decay_bias;
  const float softplus = fmaxf(time, 0) + log1pf(__expf(-fabsf(time)));
  return {expf(rate * softplus), delta.is_mamba() ? softplus : sigmoid(input_at(delta, row, b)),
          rate * softplus};
}

/// Four results, from their normed values and two pairs of z.
__device__ inline uint2 gated(const Delta& delta, float4 x, uint2 gates) {
  const auto one = [&](float z, float value) {
    return sigmoid(z) * (delta.sigmoid_gate ? value : z * value);
  };
  const float4 z = four_of(gates);
  return {make_pair(one(z.x, x.x), one(z.y, x.y)), make_pair(one(z.z, x.z), one(z.w, x.w))};
}

/// What a block needs of one token.
template <int KeySize, int Columns = kDeltaColumns>
struct alignas(16) TokenInput {
  float query[KeySize];
  float key[KeySize];
  float values[Columns];
  float decay;
  float strength;
};

/// Two neighbouring columns of S, spread over eight lanes.
template <int KeySize>
struct ColumnPair {
  static constexpr int kQuads = KeySize / 32;
  float4 quads[2][kQuads] = {};

  __device__ static int channel(int index) { return 32 * index + threadIdx.x % 8 * 4; }

  /// The dot products of both columns with `vector`.
  __device__ float2 read(const float4 (&vector)[kQuads]) const {
    float4 sums[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kQuads; ++i)
      sums[i % 2] = multiply_add(quads[i % 2][i / 2], vector[i / 2], sums[i % 2]);
    const auto total = [](float4 sum) { return lane_sum<8>((sum.x + sum.y) + (sum.z + sum.w)); };
    return {total(sums[0]), total(sums[1])};
  }

  /// Unless it `Corrects`, as for Mamba, what the state recalls for the key is not taken from the value.
  template <bool Corrects = true, int Columns>
  __device__ float2 advance(const TokenInput<KeySize, Columns>& token) {
    float4 key[kQuads];
    float4 query[kQuads];
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      key[i] = quad(token.key + channel(i)), query[i] = quad(token.query + channel(i));
    const float2 value = *reinterpret_cast<const float2*>(token.values + threadIdx.x / 8 * 2);
    const float2 recalled = Corrects ? read(key) : float2{};
    const float changes[2] = {
        token.strength * (Corrects ? fmaf(-token.decay, recalled.x, value.x) : value.x),
        token.strength * (Corrects ? fmaf(-token.decay, recalled.y, value.y) : value.y)};
#pragma unroll
    for (int i = 0; i < 2 * kQuads; ++i) {
      const float change = changes[i % 2];
      quads[i % 2][i / 2] = multiply_add(key[i / 2], {change, change, change, change},
                                         scaled(quads[i % 2][i / 2], token.decay));
    }
    return read(query);
  }
};

}  // namespace ingot::cuda
