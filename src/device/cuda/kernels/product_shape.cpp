#include <algorithm>

#include "device/cuda/kernels/product.hpp"

namespace ingot::cuda {

ProductShape choose_shape(const Queue& queue, const Matrix& matrix, int rows) {
  const int tiles = matrix.rows / kTileRows;
  ProductShape shape;
  // Every block reads all the input, so more input rows want fewer, taller blocks.
  const int tallest = rows <= 4 ? 1 : rows <= 16 ? 2 : 4;
  while (shape.tiles < tallest && tiles / (2 * shape.tiles) >= queue.multiprocessors / 2) shape.tiles *= 2;
  const int blocks = tiles / shape.tiles;
  const int most_warps = rows <= 16 ? 16 : 8;
  while (shape.warps < most_warps && blocks * shape.warps < 16 * queue.multiprocessors &&
         2 * shape.warps <= matrix.units()) {
    shape.warps *= 2;
  }
  const int budget = std::min(queue.shared_bytes, shape.warps * (rows <= 16 ? 7 << 10 : 20 << 10));
  for (const int stages : {8, 6, 4, 3, 2}) {
    shape.stages = stages;
    if (shared_bytes_of(matrix, rows, shape) <= budget) break;
  }
  while (shared_bytes_of(matrix, rows, shape) > queue.shared_bytes) shape.warps /= 2;
  return shape;
}

}  // namespace ingot::cuda
