#include "device/cuda/kernels/run.cuh"
#include "device/cuda/kernels/streams.hpp"

namespace ingot::cuda {
namespace {

constexpr int kReadThreads = 128;

__global__ void read_kernel(const __grid_constant__ StreamsRead step) {
  let_next_start();
  const StreamShape& shape = step.shape;
  const int64_t row = blockIdx.x;
  const int column = static_cast<int>(blockIdx.y * kReadThreads + threadIdx.x) * 8;
  await_previous();
  if (column >= padded(shape.width)) return;
  Run sum{};
#pragma unroll 4
  for (int stream = 0; stream < (column < shape.width ? shape.count : 0); ++stream) {
    const int64_t index = row * shape.stride() + stream * shape.width + column;
    const Run gates = Run::load(step.gates, index);
    const Run x = Run::load(step.input, index);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.values[i] = fmaf(sigmoid(gates.values[i]), x.values[i], sum.values[i]);
  }
  sum.store(step.output + row * padded(shape.width) + column);
}

/// A block takes one stream of a row, and a thread eight values of it. The last stream's has the padding too.
struct StreamPlace {
  int in_row;
  int64_t among_streams;
  int64_t in_one;  // of a value that is as wide as a stream
  bool real;
  bool writes;

  __device__ explicit StreamPlace(const StreamShape& shape)
      : in_row(blockIdx.y * shape.width + 8 * threadIdx.x),
        among_streams(int64_t{blockIdx.x} * shape.stride() + in_row),
        in_one(int64_t{blockIdx.x} * padded(shape.width) + 8 * threadIdx.x),
        real(8 * threadIdx.x < shape.width),
        writes(real || (blockIdx.y + 1 == shape.count && in_row < shape.stride())) {}

  __device__ Run load(Operand from, int64_t index) const { return real ? Run::load(from, index) : Run{}; }
};

__global__ void __launch_bounds__(1024) write_kernel(const __grid_constant__ StreamsWrite step) {
  let_next_start();
  const StreamPlace at(step.shape);
  const Run weight = at.load({step.norm.weight}, at.in_row);
  await_previous();
  Run x = at.load(step.input, at.among_streams);
  if (step.sum != nullptr) {
    const Run term = at.load(step.term, at.in_one);
    const float gain = 2 * sigmoid(value_at(step.logits, int64_t{blockIdx.x} * step.logit_stride +
                                                             step.first_logit + blockIdx.y));
#pragma unroll
    for (int i = 0; i < 8; ++i) x.values[i] = fmaf(gain, term.values[i], x.values[i]);
    if (at.writes) x.store(step.sum + at.among_streams);
  }
  if (step.normed == nullptr) return;
  x.multiply(weight,
             rsqrtf(block_sum(x.squares()) / static_cast<float>(step.shape.width) + step.norm.epsilon));
  if (at.writes) x.store(step.normed + at.among_streams);
}

__global__ void __launch_bounds__(1024) match_kernel(const __grid_constant__ StreamsMatch step) {
  let_next_start();
  const StreamPlace at(step.shape);
  await_previous();
  const Run query = at.load(step.queries, at.among_streams);
  const Run key = at.load(step.keys, at.among_streams);
  Run value = at.load(step.values, at.in_one);
  float dot = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) dot = fmaf(query.values[i], key.values[i], dot);
  const float score = block_sum(dot) * rsqrtf(static_cast<float>(step.shape.width));
  const float gate = sigmoid(score == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(score), 1e-6F)), score));
#pragma unroll
  for (float& x : value.values) x *= gate;
  if (at.writes) value.store(step.output + at.among_streams);
}

template <auto Kernel, class Step>
void launch_by_stream(const Queue& queue, const Step& step, int rows) {
  const StreamShape& shape = step.shape;
  const int last_width = shape.stride() - (shape.count - 1) * shape.width;
  launch<Kernel>(queue, dim3(rows, shape.count), round_up(last_width / 8, 32), 0, step);
}

}  // namespace

void read_streams(const Queue& queue, const StreamsRead& step, int rows) {
  launch<read_kernel>(queue, dim3(rows, ceil_div(padded(step.shape.width), 8 * kReadThreads)), kReadThreads,
                      0, step);
}

void write_streams(const Queue& queue, const StreamsWrite& step, int rows) {
  launch_by_stream<write_kernel>(queue, step, rows);
}

void match_streams(const Queue& queue, const StreamsMatch& step, int rows) {
  launch_by_stream<match_kernel>(queue, step, rows);
}

}  // namespace ingot::cuda
