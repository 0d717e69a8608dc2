// The rules here follow what `bench/cuda_matmuls.cpp` finds on Hopper GPUs.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/matmul.hpp"

namespace ingot::cuda {
namespace {

/// The most teams that one multiprocessor gets.
int teams_each(const Queue& queue, const Matmul& matmul, int tiles, int row_blocks = 1) {
  return ceil_div(matmul.outputs() / (kTileRows * tiles) * row_blocks, queue.multiprocessors);
}

/// The deepest rings that keep a block within `budget` bytes.
int stages_within(int budget, const Matrix& matrix, int rows, MatmulShape shape) {
  // What a block fetches early delays the few bytes that the kernel before it waits for.
  const int most = ceil_div(matrix.units(), shape.warps * (matrix.quantized() && rows <= 8 ? 2 : 1));
  for (shape.stages = 6; shape.stages > 2; shape.stages = std::min(4, shape.stages - 1)) {
    if (shape.stages <= most && shared_bytes_of(matrix, rows, shape) <= budget) break;
  }
  return shape.stages;
}

/// One block for each multiprocessor, if that can hold its share of the matrix rows.
std::optional<MatmulShape> even_shape(const Queue& queue, const Matmul& matmul, int rows) {
  const Matrix& matrix = matmul.matrix;
  const int all_warps = rows <= 8 ? 20 : 8;
  const auto fits = [&](const MatmulShape& shape) {
    return shape.warps * shape.teams <= all_warps &&
           shared_bytes_of(matrix, rows, shape) <= queue.shared_bytes;
  };
  // Experts cannot fetch before they are chosen, so deep rings would only delay their first units.
  const int percent = matmul.routed() ? 30 : rows <= 8 ? 50 : 70;
  for (int warps = 16; warps >= (matmul.routed() ? 2 : 4); warps /= 2) {
    MatmulShape shape{.tiles = 2, .warps = warps, .teams = teams_each(queue, matmul, 2), .alone = true};
    if (!fits(shape) || warps > std::max(4, matrix.units())) continue;
    shape.stages = stages_within(queue.shared_bytes * percent / 100, matrix, rows, shape);
    return shape;
  }
  return std::nullopt;
}

/// A block for each team.
MatmulShape loose_shape(const Queue& queue, const Matmul& matmul, int all_rows) {
  const Matrix& matrix = matmul.matrix;
  MatmulShape shape;
  // A matrix of few rows fills the GPU only if the input is cut short.
  const int teams = matmul.outputs() / (2 * kTileRows);
  while (all_rows > 32 && shape.rows > 16 &&
         teams * ceil_div(all_rows, shape.rows / 2) <= queue.multiprocessors)
    shape.rows /= 2;
  const int rows = std::min(all_rows, shape.rows);
  // Taller blocks read the input fewer times, but leave less to spread over the multiprocessors.
  if (matrix.quantized() || matmul.routed() || (rows > 8 && teams_each(queue, matmul, 2) == 1))
    shape.tiles = 2;
  const int blocks = teams_each(queue, matmul, shape.tiles);

  // As many warps as let all blocks be resident at once, by their registers.
  const int resident_warps = shape.tiles * ceil_div(rows, 8) <= 2 ? 32 : rows <= 32 ? 16 : 8;
  const int widest = std::min({rows <= 16 ? 16 : 8, resident_warps / blocks, matrix.units()});
  while (2 * shape.warps <= widest) shape.warps *= 2;

  // The next kernel is left some shared memory to load its weights into.
  const int budget = queue.shared_bytes * (matrix.quantized() ? 65 : 93) / 100;
  shape.stages = stages_within(budget / std::min(blocks, resident_warps / shape.warps), matrix, rows, shape);
  while (shared_bytes_of(matrix, rows, shape) > queue.shared_bytes) shape.warps /= 2;
  return shape;
}

/// A block for each team, with about 16 warps if the registers then hold all blocks at once.
MatmulShape sum_shape(const Queue& queue, const Matmul& matmul, int rows) {
  const int chosen = matmul.routing.chosen;
  const int units = matmul.matrix.units();
  const int fixed = matmul.matrix.fixed_splits;
  const int tiles = rows == 1 ? 1 : 2;
  const int warps = std::min(18, 32 / teams_each(queue, matmul, tiles, rows));
  const int sharers = fixed > 0 ? fixed : std::clamp(warps / chosen, 1, ceil_div(units, 4));
  MatmulShape shape{.tiles = tiles, .warps = chosen * sharers, .stages = 6};
  while (shape.stages > 2 && (shape.stages - 2 >= ceil_div(units, sharers) ||
                              shared_bytes_of(matmul.matrix, 1, shape) > queue.shared_bytes / 3))
    shape.stages -= 2;
  if (shared_bytes_of(matmul.matrix, 1, shape) > queue.shared_bytes) shape.tiles = 1;
  return shape;
}

MatmulShape free_shape(const Queue& queue, const Matmul& matmul, int rows) {
  const bool quantized = matmul.matrix.quantized();
  const int teams = matmul.outputs() / (2 * kTileRows);
  const int each = teams_each(queue, matmul, 2);
  const bool is_head = each > 16;
  const bool is_few = rows <= 8;
  const bool is_dozens = rows > 16 && rows <= 32;
  // A bf16 matmul waits for memory rather than for its multiprocessors, and gains more from loose blocks. So
  // does the mixer that follows a wide one without a gate.
  const bool is_narrow = 2 * teams <= 3 * queue.multiprocessors;
  if (quantized && (is_few ? matmul.gated || is_narrow : is_dozens && each == 1)) {
    if (const std::optional<MatmulShape> even = even_shape(queue, matmul, rows)) return *even;
  }
  // These run in several waves.
  if (is_dozens && each > (quantized ? 4 : 1)) return {.tiles = 2, .warps = is_head ? 2 : 4, .stages = 3};
  if (is_few && quantized && is_head) return {.tiles = 2, .warps = 2, .stages = 3};
  if (is_few && !quantized && !matmul.routed() && each > 4) return {.tiles = 1, .warps = 8, .stages = 4};
  MatmulShape shape = loose_shape(queue, matmul, rows);
  // The experts' blocks would take a router's multiprocessors and wait there.
  shape.alone = is_few && teams <= 16;
  return shape;
}

/// The nearest shape that has a warp for each fixed split. Fewer warps take deeper rings.
MatmulShape with_fixed_splits(const Queue& queue, const Matmul& matmul, int rows, MatmulShape shape) {
  const Matrix& matrix = matmul.matrix;
  if (shape.warps == matrix.fixed_splits) return shape;
  if (shape.warps < matrix.fixed_splits && shape.teams > 1) shape.teams = 1, shape.alone = false;
  shape.warps = matrix.fixed_splits;
  const int blocks =
      std::min(teams_each(queue, matmul, shape.tiles) / shape.teams, ceil_div(16, shape.warps));
  const int budget = queue.shared_bytes * (matrix.quantized() ? 65 : 93) / 100 / blocks;
  for (const int stages : {12, 8, 6, 4, 3, 2}) {
    shape.stages = stages;
    const int most = std::min(matrix.quantized() || matmul.routed() || matmul.addend != nullptr ? 6 : 12,
                              matrix.split_units(0));
    if (stages <= most && shared_bytes_of(matrix, rows, shape) <= budget) break;
  }
  while (shape.rows > 16 && shared_bytes_of(matrix, rows, shape) > queue.shared_bytes) shape.rows /= 2;
  return shape;
}

}  // namespace

MatmulShape choose_shape(const Queue& gpu, const Matmul& matmul, int rows) {
  constexpr int kMostAddendBytes = 4096;  // of a block
  Queue queue = gpu;
  if (matmul.addend != nullptr) queue.shared_bytes -= kMostAddendBytes;
  if (matmul.sums_experts()) return sum_shape(queue, matmul, rows);
  if (const Matrix& matrix = matmul.matrix; matmul.routed() && rows > 1) {
    const int warps = matrix.fixed_splits > 0                  ? matrix.fixed_splits
                      : teams_each(queue, matmul, 2, rows) > 8 ? 2
                                                               : 4;
    return {.tiles = 2, .warps = warps, .stages = !matrix.quantized() ? 2 : warps == 2 ? 6 : 4};
  }
  const MatmulShape shape = free_shape(queue, matmul, rows);
  return matmul.matrix.fixed_splits > 0 ? with_fixed_splits(queue, matmul, rows, shape) : shape;
}

int choose_splits(const Queue& queue, const Matmul& matmul) {
  const Matrix& matrix = matmul.matrix;
  if (matmul.sums_experts()) return sum_shape(queue, matmul, 1).warps / matmul.routing.chosen;
  // Splits slow a large bf16 matmul most, and one warp keeps up with a bf16 tile's share of the bandwidth.
  const int wanted = matrix.quantized() ? free_shape(queue, matmul, 1).warps
                                        : ceil_div(2 * queue.multiprocessors, matmul.outputs() / kTileRows);
  return static_cast<int>(
      std::min(std::bit_ceil(static_cast<unsigned>(wanted)),
               std::bit_floor(static_cast<unsigned>(std::min(kMostFixedSplits, matrix.units())))));
}

}  // namespace ingot::cuda
