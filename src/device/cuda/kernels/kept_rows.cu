// A block takes a row.
#include "device/cuda/kernels/heads.cuh"
#include "device/cuda/kernels/kept_rows.hpp"
#include "device/cuda/kernels/run.cuh"

namespace ingot::cuda {
namespace {

constexpr int kRowThreads = 256;

__global__ void previous_kernel(PreviousRows step, const DraftRow* rows) {
  let_next_start();
  const int64_t row = blockIdx.x;
  const int32_t previous = rows[row].previous;
  const Operand from =
      previous == kRowAbove ? step.input : Operand{.bf16 = previous == kNoRow ? nullptr : step.kept};
  const int64_t start = (previous == kRowAbove ? row - 1 : previous) * step.stride;
  await_previous();
  for (int column = 8 * threadIdx.x; column < step.stride; column += 8 * kRowThreads)
    Run::load(from, start + column).store(step.output + row * step.stride + column);
}

__global__ void keep_kernel(KeepRows step, const DraftRow* rows) {
  let_next_start();
  const int64_t row = blockIdx.x;
  const int64_t place = rows[row].kept_at;
  await_previous();
  if (place == kNoRow) return;
  for (int column = 8 * threadIdx.x; column < step.stride; column += 8 * kRowThreads)
    Run::load(step.input, row * step.stride + column).store(step.kept + place * step.stride + column);
}

template <int Channels, bool Int8>
__global__ void __launch_bounds__(kRowThreads)
    store_kernel(const __grid_constant__ Attention attention, const DraftRow* rows, const int32_t* tables,
                 const RowPlace* places) {
  let_next_start();
  const DraftRow row = rows[blockIdx.x];
  const HeadTransform<Channels> transform(attention, blockIdx.x, places[blockIdx.x]);
  await_previous();
  if (row.position < 0) return;
  const int page = tables[row.table + row.position / kPageTokens];
  for (int head = threadIdx.x / 32; head < attention.cache.kv_heads; head += kRowThreads / 32)
    store_head<Channels, Int8>(attention, transform, page, head, row.position);
}

}  // namespace

void take_previous_rows(const Queue& queue, const PreviousRows& step, const DraftRow* rows, int count) {
  launch<previous_kernel>(queue, count, kRowThreads, 0, step, rows);
}

void keep_rows(const Queue& queue, const KeepRows& step, const DraftRow* rows, int count) {
  launch<keep_kernel>(queue, count, kRowThreads, 0, step, rows);
}

void store_heads(const Queue& queue, const Attention& attention, const DraftRow* rows, int count,
                 const int32_t* tables, const RowPlace* places) {
  with_layout<true>(attention.cache, [&]<int Channels, bool Int8>() {
    launch<store_kernel<Channels, Int8>>(queue, count, kRowThreads, 0, attention, rows, tables, places);
  });
}

}  // namespace ingot::cuda
