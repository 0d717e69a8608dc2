#include "device/cuda/kernels/run.cuh"
#include "device/cuda/kernels/tower.hpp"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 256;

/// In a grid that has a thread for each run of eight columns of each row.
struct RunPlace {
  int64_t row;
  int column;

  __device__ explicit RunPlace(int columns) {
    const uint32_t runs = ceil_div(columns, 8);
    const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
    row = index / runs;
    column = static_cast<int>(index % runs * 8);
    let_next_start();
    await_previous();
  }
};

template <auto Kernel, class... Args>
void launch_runs(const Queue& queue, int rows, int columns, const Args&... args) {
  const auto blocks = static_cast<int>(ceil_div(int64_t{rows} * ceil_div(columns, 8), kThreads));
  launch<Kernel>(queue, blocks, kThreads, 0, args..., rows);
}

__global__ void image_rows_kernel(ImageRows step, const RowPlace* places, int rows) {
  const RunPlace at(step.width);
  if (at.row >= rows || places[at.row].in_image == 0) return;
  float* values = step.values + at.row * padded(step.width);
  for (int i = at.column; i < min(at.column + 8, step.width); ++i)
    values[i] = (step.adds ? values[i] : 0) + step.features[at.row * step.feature_stride + i];
}

__global__ void patches_kernel(const __grid_constant__ Patches patches, PatchGrid grid, int rows) {
  const int line = 3 * patches.side;
  const int stride = padded(patches.side * line);
  const RunPlace at(stride);
  if (at.row >= rows) return;
  const auto [x, y] = grid.place(static_cast<int>(at.row));
  Run run;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int index = at.column + i;
    const int down = min(index / line, patches.side - 1);
    const float level =
        patches.pixels[((int64_t{y} * patches.side + down) * grid.sides[0] + x) * line + index % line];
    run.values[i] =
        index / line == down ? level * patches.levels.scale[index % 3] + patches.levels.offset[index % 3] : 0;
  }
  run.store(patches.output + at.row * stride + at.column);
}

__global__ void locate_kernel(Locate step, PatchGrid grid, int rows) {
  const int stride = step.table.columns;
  const RunPlace at(stride);
  if (at.row >= rows) return;
  Run run = Run::load(step.input, at.row * stride + at.column);
  for (const TableTap& tap : position_taps(step.side, step.square, grid, static_cast<int>(at.row))) {
    const Run line =
        Run::load(reinterpret_cast<const Bf16*>(step.table.data) + int64_t{tap.row} * stride + at.column);
#pragma unroll
    for (int i = 0; i < 8; ++i) run.values[i] += tap.weight * line.values[i];
  }
  run.store(step.output + at.row * stride + at.column);
}

__global__ void copy_kernel(const __grid_constant__ RowCopy copy, int rows) {
  const int columns = copy.end_column - copy.first_column;
  const RunPlace at(columns);
  if (at.row >= rows) return;
  Run run{};
  if (at.column < copy.width) {
    run = Run::load(copy.input, at.row * copy.input_stride + at.column);
    run.add(Run::load(Operand{copy.bias}, at.column));
  }
  if (copy.activation == Activation::gelu_erf) {
#pragma unroll
    for (float& x : run.values) x *= normcdff(x);
  } else if (copy.activation) {
#pragma unroll
    for (float& x : run.values) x = activate(*copy.activation, x, 1);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float x = run.values[i];
    run.values[i] = at.column + i >= copy.width ? 0 : x < copy.low ? copy.low : x > copy.high ? copy.high : x;
  }
  Bf16* to = copy.output + at.row * copy.output_stride + copy.first_column + at.column;
  if (copy.first_column % 8 == 0 && at.column + 8 <= columns) return run.store(to);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (at.column + i < columns) to[i] = make_pair(run.values[i], 0);
  }
}

__global__ void pool_kernel(Pool pool, int rows) {
  const RunPlace at(pool.stride);
  if (at.row >= rows) return;
  Run run{};
  for (int i = 0; i < pool.count; ++i)
    run.add(Run::load(pool.input, (at.row * pool.count + i) * pool.stride + at.column));
  const Run shift = Run::load(Operand{pool.shift}, at.column);
#pragma unroll
  for (int i = 0; i < 8; ++i)
    run.values[i] = run.values[i] / static_cast<float>(pool.count) * pool.scale - shift.values[i];
  if (pool.gain != nullptr) run.multiply(Run::load(pool.gain + at.column), 1);
  run.store(pool.output + at.row * pool.stride + at.column);
}

}  // namespace

void insert_image_rows(const Queue& queue, const ImageRows& step, const RowPlace* places, int rows) {
  launch_runs<image_rows_kernel>(queue, rows, step.width, step, places);
}

void cut_patches(const Queue& queue, const Patches& patches, const PatchGrid& grid) {
  launch_runs<patches_kernel>(queue, grid.patches(), padded(3 * patches.side * patches.side), patches, grid);
}

void locate(const Queue& queue, const Locate& step, const PatchGrid& grid) {
  launch_runs<locate_kernel>(queue, grid.patches(), step.table.columns, step, grid);
}

void copy_rows(const Queue& queue, const RowCopy& copy, int rows) {
  launch_runs<copy_kernel>(queue, rows, copy.end_column - copy.first_column, copy);
}

void pool_rows(const Queue& queue, const Pool& pool, int rows) {
  launch_runs<pool_kernel>(queue, rows, pool.stride, pool);
}

}  // namespace ingot::cuda
