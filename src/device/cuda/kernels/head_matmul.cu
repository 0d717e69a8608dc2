// A block takes some input rows and some matrix rows of one head. Each warp has matrix rows of its own, and
// all share the input.
#include "device/cuda/kernels/head_matmul.hpp"
#include "device/cuda/kernels/partial.cuh"
#include "device/cuda/kernels/weight_stream.cuh"

namespace ingot::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;

/// `Eights` is the input rows of a block, over 8. With few, most weights are there before the input is.
template <Codes Kind, int Eights>
struct HeadShape {
  static constexpr int kTiles = Eights == 1 ? 1 : 2;  // in a warp
  static constexpr int kStages = Eights == 1 ? 9 : 3;
  static constexpr int kMatrixRows = kWarps * kTiles * kTileRows;
  static constexpr int kResultStride = kMatrixRows + 8;  // in shared memory; the 8 avoids bank conflicts
  static constexpr int kLinesAt = kWarps * WeightStream<Kind, kTiles>::kBytes;  // in a stage
  static constexpr int kStageBytes = kLinesAt + 8 * Eights * kLineBytes;
};

/// The block copies `columns` values of each of `rows` rows.
__device__ void copy_pieces(Bf16* to, int to_stride, const Bf16* from, int from_stride, int rows,
                            int columns) {
  for (int row = threadIdx.x / 16; row < rows; row += kThreads / 16) {
    for (int column = threadIdx.x % 16 * 8; column < columns; column += 128)
      *reinterpret_cast<uint4*>(to + row * to_stride + column) =
          *reinterpret_cast<const uint4*>(from + row * from_stride + column);
  }
}

/// Four channels of a head, as `attention_ordered.cu` would have merged them. Others are zeros.
__device__ uint2 merged_channels(const HeadMatmul& matmul, const OrderedWork& work, int splits, int channel) {
  if (channel >= matmul.inputs) return {};
  const auto merge = [&]<int Values>() {
    return Partial::merge<Values>(work.partials + blockIdx.y * (Values + 4), channel,
                                  matmul.heads * (Values + 4), splits);
  };
  const Partial all = matmul.inputs <= 128 ? merge.operator()<128>() : merge.operator()<kLargestHead>();
  const float factor = __fdividef(1, all.total);
  return {make_pair(all.output.x * factor, all.output.y * factor),
          make_pair(all.output.z * factor, all.output.w * factor)};
}

/// With `split.runs`, the input is their partial results.
template <Codes Kind, int Eights>
__global__ void __launch_bounds__(kThreads)
    head_kernel(const __grid_constant__ HeadMatmul matmul, int all_rows,
                const __grid_constant__ OrderedWork split) {
  using Shape = HeadShape<Kind, Eights>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const int head = blockIdx.y;
  const int64_t first_row = blockIdx.z * 8 * Eights;
  const int rows = min(all_rows - static_cast<int>(first_row), 8 * Eights);
  const int first_output = blockIdx.x * Shape::kMatrixRows;
  const int warp = uniform(threadIdx.x / 32);
  const int own_output = first_output + warp * Shape::kTiles * kTileRows;
  const bool active = own_output < matmul.outputs;
  const int units = matmul.matrix.units();
  WeightStream<Kind, Shape::kTiles> weights(matmul.matrix,
                                            (head * padded(matmul.outputs) + own_output) / kTileRows, 0, 1);
  const auto stage = [&](int unit) {
    return shared_address(shared) + unit % Shape::kStages * Shape::kStageBytes;
  };
  const auto fetch_weights = [&](int unit) {
    if (active && unit < units) weights.fetch_next(stage(unit) + warp * weights.kBytes);
  };
  const Bf16* input = matmul.input + first_row * matmul.input_stride + head * (matmul.passed + matmul.inputs);
  const auto fetch_input = [&](int unit) {
    const int column = unit * kUnitColumns + threadIdx.x % 8 * 8;
    const Bf16* from = input + matmul.passed + min(column, matmul.inputs - 8);
    for (int line = threadIdx.x / 8; line < rows && unit < units; line += kThreads / 8) {
      copy_async_or_zero(stage(unit) + Shape::kLinesAt + line_piece(line, threadIdx.x % 8),
                         from + line * matmul.input_stride, column < matmul.inputs);
    }
    end_copy_group();
  };
#pragma unroll 1
  for (int unit = 0; unit < Shape::kStages - 1; ++unit) fetch_weights(unit);
  const int splits = Eights == 1 && split.runs != nullptr ? split.runs->tile.splits : 0;
  await_previous();
  if (splits > 0) {
    static_assert(4 * kThreads == kLargestHead &&
                  (Eights > 1 || kLargestHead / kUnitColumns < Shape::kStages));
    *reinterpret_cast<uint2*>(shared + threadIdx.x / 16 * Shape::kStageBytes + Shape::kLinesAt +
                              threadIdx.x % 16 * 8) = merged_channels(matmul, split, splits, 4 * threadIdx.x);
  }
#pragma unroll 1
  for (int unit = 0; unit < Shape::kStages - 1; ++unit) fetch_input(splits > 0 ? units : unit);
  Bf16* output = matmul.output + first_row * matmul.output_stride + head * (matmul.passed + matmul.outputs);
  if (blockIdx.x == 0)
    copy_pieces(output, matmul.output_stride, input, matmul.input_stride, rows, matmul.passed);

  float sums[Shape::kTiles][Eights][4] = {};
#pragma unroll 1
  for (int unit = 0; unit < units; ++unit) {
    await_copies<Shape::kStages - 2>();
    __syncthreads();
    fetch_weights(unit + Shape::kStages - 1);
    fetch_input(unit + Shape::kStages - 1);
    if (active)
      weights.multiply(stage(unit) + warp * weights.kBytes, stage(unit) + Shape::kLinesAt, rows, sums);
  }

  __syncthreads();
  auto* results = reinterpret_cast<Bf16*>(shared);
#pragma unroll
  for (int i = 0; i < Shape::kTiles * Eights * 4; ++i) {
    const int tile = i / (4 * Eights);
    const int eight = i / 4 % Eights;
    const int row = 8 * eight + threadIdx.x % 4 * 2 + i % 2;
    const int column = own_output - first_output + tile * kTileRows + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
    results[row * Shape::kResultStride + column] =
        make_pair(sums[tile][eight][i % 4] * shortfall_of(Kind), 0);
  }
  __syncthreads();
  copy_pieces(output + matmul.passed + first_output, matmul.output_stride, results, Shape::kResultStride,
              rows, min(matmul.outputs - first_output, Shape::kMatrixRows));
}

template <Codes Kind, int Eights>
void launch_heads(const Queue& queue, const HeadMatmul& matmul, int rows, const OrderedWork& split) {
  using Shape = HeadShape<Kind, Eights>;
  const dim3 grid(ceil_div(matmul.outputs, Shape::kMatrixRows), matmul.heads, ceil_div(rows, 8 * Eights));
  launch<head_kernel<Kind, Eights>>(queue, grid, kThreads, Shape::kStages * Shape::kStageBytes, matmul, rows,
                                    split);
}

}  // namespace

void multiply_heads(const Queue& queue, const HeadMatmul& matmul, int rows) {
  with_codes(matmul.matrix, [&]<Codes Kind>() {
    (rows <= 32 ? launch_heads<Kind, 1> : launch_heads<Kind, 8>)(queue, matmul, rows, {});
  });
}

void multiply_split_heads(const Queue& queue, const HeadMatmul& matmul, const OrderedWork& work) {
  with_codes(matmul.matrix, [&]<Codes Kind>() { launch_heads<Kind, 1>(queue, matmul, 1, work); });
}

}  // namespace ingot::cuda
