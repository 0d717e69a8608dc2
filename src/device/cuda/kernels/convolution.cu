#include "device/cuda/kernels/convolution.hpp"
#include "device/cuda/kernels/delta_token.cuh"

namespace ingot::cuda {
namespace {

constexpr int kConvolutionThreads = 128;

/// A thread takes four channels of a row. That of a segment's first row also takes the others that read the
/// state, and then writes it, so that it may be replaced in place.
__global__ void __launch_bounds__(kConvolutionThreads)
    convolution_kernel(const __grid_constant__ ShortConvolution op, DeltaWork work) {
  let_next_start();
  const DeltaSegment segment = work.row_segments[blockIdx.x];
  const int channel = 4 * (blockIdx.y * kConvolutionThreads + threadIdx.x);
  const int own = blockIdx.x - segment.first_row;
  const int kept = (op.taps - 1) * op.dilation;
  await_previous();
  if (segment.rows == 0 || channel >= op.channels || (own > 0 && own < kept)) return;
  const auto input = [&](int offset, int part) {
    return four_at(op.input + int64_t{segment.first_row + offset} * op.input_stride + part * op.channels +
                   channel);
  };
  // `offset` counts back from the slot's end.
  const auto stored = [&](StateId slot, int offset) -> float4& {
    return quad(op.states + ((slot + int64_t{1}) * kept + offset) * op.channels + channel);
  };
  const auto product = [&](int offset) -> float4 {
    if (offset >= 0)
      return op.gated ? multiply_add(input(offset, 0), input(offset, 2), {}) : input(offset, 0);
    return segment.state_in == kFreshState ? float4{} : stored(segment.state_in, offset);
  };
  for (int offset = own; offset < (own == 0 ? min(kept, segment.rows) : own + 1); ++offset) {
    float4 x = op.bias != nullptr ? quad(op.bias + channel) : float4{};
#pragma unroll 3
    for (int tap = 0; tap < op.taps; ++tap)
      x = multiply_add(quad(op.weights + tap * op.channels + channel),
                       product(offset + tap * op.dilation - kept), x);
    store_four(op.output + int64_t{segment.first_row + offset} * op.output_stride + channel,
               op.gated ? multiply_add(x, input(offset, 1), {}) : silu(x));
  }
  if (own > 0) return;
  // The state after the first row goes last, and each from its oldest entry.
  const bool may_have_drafts = work.row_states != nullptr && segment.rows <= 1 + kMostDrafts;
  for (int rows = segment.rows; rows >= (may_have_drafts ? 1 : segment.rows); --rows) {
    const StateId slot =
        rows == segment.rows ? segment.state_out : work.row_states[segment.first_row + rows - 1];
    for (int offset = -kept; offset < 0 && slot != kFreshState; ++offset)
      stored(slot, offset) = product(rows + offset);
  }
}

}  // namespace

void convolve(const Queue& queue, const ShortConvolution& convolution, const DeltaWork& work, int rows) {
  launch<convolution_kernel>(queue, dim3(rows, ceil_div(convolution.channels, 4 * kConvolutionThreads)),
                             kConvolutionThreads, 0, convolution, work);
}

}  // namespace ingot::cuda
