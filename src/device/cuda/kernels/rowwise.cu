#include <algorithm>

#include "device/cuda/kernels/primitives.cuh"
#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {
namespace {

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

  __device__ void add(const float* from) {
    const Run other = load(from);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] += other.values[i];
  }
};

/// A block a row.
__global__ void __launch_bounds__(1024)
    finish_kernel(Operand input, const int32_t* chosen, int stride, RowOutput out) {
  let_next_start();
  const int first_column = static_cast<int>(threadIdx.x) * 8;
  const int step = static_cast<int>(blockDim.x) * 8;
  const int64_t from =
      int64_t{chosen != nullptr ? chosen[blockIdx.x] : static_cast<int>(blockIdx.x)} * stride;
  const int64_t to = int64_t{blockIdx.x} * stride;
  const bool normed = out.norm.weight != nullptr;
  // Rows of up to 8,192 values stay in registers. The rest of a longer one is read twice.
  Run kept{};
  const Run kept_weight = normed && first_column < stride ? Run::load(out.norm.weight + first_column) : Run{};
  await_previous();
  const auto read = [&](int column) {
    Run x = input.wide != nullptr ? Run::load(input.wide + from + column)
                                  : Run::load(input.narrow + from + column);
    if (out.bias != nullptr) x.add(out.bias + column);
    if (out.residual != nullptr) x.add(out.residual + to + column);
    return x;
  };
  float squares = 0;
  for (int column = first_column; column < stride; column += step) {
    const Run x = read(column);
    if (column == first_column) kept = x;
    if (out.wide != nullptr) x.store(out.wide + to + column);
    if (out.narrow != nullptr && !normed) x.store(out.narrow + to + column);
#pragma unroll
    for (const float value : x.values) squares += value * value;
  }
  if (!normed) return;
  const float factor = rsqrtf(block_sum(squares) / static_cast<float>(out.norm.width) + out.norm.epsilon);
  for (int column = first_column; column < stride; column += step) {
    Run x = column == first_column ? kept : read(column);
    const Run weight = column == first_column ? kept_weight : Run::load(out.norm.weight + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) x.values[i] *= factor * weight.values[i];
    x.store(out.narrow + to + column);
  }
}

__global__ void gate_kernel(const Bf16* input, const float* bias, int stride, Bf16* out) {
  let_next_start();
  await_previous();
  const int column = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (column >= stride) return;
  const int64_t index = int64_t{blockIdx.x} * stride + column;
  Run gate = Run::load(input + 2 * index);
  Run up = Run::load(input + 2 * index + 8);
  if (bias != nullptr) {
    gate.add(bias + 2 * column);
    up.add(bias + 2 * column + 8);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) up.values[i] *= silu(gate.values[i]);
  up.store(out + index);
}

}  // namespace

void finish_rows(const Queue& queue, Operand input, const int32_t* chosen, int rows, int stride,
                 const RowOutput& output) {
  launch<finish_kernel>(queue, rows, std::min(1024, round_up(stride / 8, 32)), 0, input, chosen, stride,
                        output);
}

void gate_rows(const Queue& queue, const Bf16* input, const float* bias, int rows, int stride, Bf16* out) {
  constexpr int kThreads = 256;
  launch<gate_kernel>(queue, dim3(rows, ceil_div(stride, 8 * kThreads)), kThreads, 0, input, bias, stride,
                      out);
}

}  // namespace ingot::cuda
