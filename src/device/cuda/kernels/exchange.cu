#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/exchange.hpp"
#include "device/cuda/kernels/packing.cuh"

namespace ingot::cuda {
namespace {

constexpr int kPostThreads = 288;
constexpr int kCellsInUnit = kUnitColumns / kCellColumns;

/// A block takes a row. Its first warp chooses, while the others copy.
__global__ void __launch_bounds__(kPostThreads) post_kernel(const __grid_constant__ Posting posting) {
  __shared__ int32_t chosen[kMostChosen];
  let_next_start();
  await_previous();
  const Routing& routing = posting.routing;
  const int row = blockIdx.x;
  const int rows = *posting.used_rows;
  if (row >= rows) return;
  if (const int rank = threadIdx.x; rank < 32) {
    choose_experts(routing, row, chosen);
    const int expert = chosen[min(rank, routing.chosen - 1)];
    const float weight = weigh_expert(routing, row, expert);
    if (rank < routing.chosen) posting.choices[row * routing.chosen + rank] = {expert, weight, 0};
  } else {
    const float factor = posting.factors != nullptr ? posting.factors[row] : 1;
    const auto* from = reinterpret_cast<const uint2*>(posting.input + int64_t{row} * padded(posting.width));
    auto* to = reinterpret_cast<float4*>(posting.rows + row * posting.row_stride);
    for (int i = rank - 32; 4 * i < posting.width; i += kPostThreads - 32) {
      const uint2 pairs = from[i];
      const float2 low = split_pair(pairs.x);
      const float2 high = split_pair(pairs.y);
      to[i] = {low.x * factor, low.y * factor, high.x * factor, high.y * factor};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) __threadfence_system();
  if (rows > 1 && !arrives_last(routing.counts + kExpertSlots, rows)) return;
  if (threadIdx.x != 0) return;
  if (rows > 1) __threadfence_system();
  // One store sets both of its members.
  *reinterpret_cast<volatile uint64_t*>(posting.mailbox) =
      uint64_t{static_cast<uint32_t>(rows)} << 32 | (posting.layer + 1);
}

/// Reads one row by its columns.
struct StripReader {
  const cpu::StripLayout& layout;
  const WeightFormat& format;
  const std::byte* strip;
  int lane;

  __device__ float number(int64_t index) const {
    return stored_float(format.type, strip + layout.float_at(lane, index));
  }
  __device__ int code(int64_t column) const { return layout.code(strip, lane, static_cast<int>(column)); }

  __device__ float2 line(int64_t column) const {
    const int group = static_cast<int>(column) / format.group;
    if (format.affine()) return {number(2 * group), number(2 * group + 1)};
    if (!format.has_byte_scales()) return centred_line(format, number(group));
    const float factor =
        format.has_factors ? stored_float(FloatType::f32, strip + layout.factor_at(lane)) : 1;
    return {factor * scale_of(format.codec, static_cast<uint8_t>(strip[layout.scale_byte_at(lane, group)])),
            0};
  }
};

/// A block takes one unit of a panel.
__global__ void repack_kernel(const __grid_constant__ PackedExperts source, Matrix matrix,
                              RowPlacement placement) {
  await_previous();
  const cpu::StripLayout& layout = source.layout;
  const int row = blockIdx.y * cpu::kPanelWidth + threadIdx.x / kCellsInUnit;
  if (row >= source.rows) return;
  const int column = blockIdx.x * kUnitColumns + threadIdx.x % kCellsInUnit * kCellColumns;
  const int packed_row = blockIdx.z * gridDim.y * cpu::kPanelWidth + row;
  const StripReader reader{layout, layout.format, source.data + packed_row / layout.width * layout.bytes,
                           packed_row % layout.width};
  pack_cell(reader, column, source.columns, matrix,
            placement((source.first + blockIdx.z) * source.rows + row), column);
}

}  // namespace

void post_rows(const Queue& queue, const Posting& posting, int rows) {
  launch<post_kernel>(queue, rows, kPostThreads, 0, posting);
}

void repack_experts(const Queue& queue, const PackedExperts& source, const Matrix& matrix,
                    RowPlacement placement) {
  const dim3 grid(matrix.units(), ceil_div(source.rows, cpu::kPanelWidth), source.count);
  launch<repack_kernel>(queue, grid, cpu::kPanelWidth * kCellsInUnit, 0, source, matrix, placement);
}

}  // namespace ingot::cuda
