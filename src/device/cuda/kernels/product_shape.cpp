// The rules here follow what `bench/cuda_products.cpp` finds on an H100.
#include <algorithm>

#include "device/cuda/kernels/product.hpp"

namespace ingot::cuda {

ProductShape choose_shape(const Queue& queue, const Matrix& matrix, int rows) {
  const auto blocks_each = [&](int tiles) {
    return ceil_div(matrix.rows / (kTileRows * tiles), queue.multiprocessors);
  };
  const bool quantized = matrix.quantized();
  ProductShape shape;
  // Taller blocks read the input fewer times, but leave less to spread over the multiprocessors.
  if (quantized || (rows > 8 && blocks_each(2) == 1)) shape.tiles = 2;
  const int blocks = blocks_each(shape.tiles);

  // As many warps as let all blocks be resident at once, by their registers.
  const int resident_warps = shape.tiles * ceil_div(rows, 8) <= 2 ? 32 : rows <= 32 ? 16 : 8;
  const int most_warps = std::min({rows <= 16 ? 16 : 8, resident_warps / blocks, matrix.units()});
  while (2 * shape.warps <= most_warps) shape.warps *= 2;

  // The deepest rings that leave the next kernel some shared memory to load its weights into.
  const int budget =
      queue.shared_bytes * (quantized ? 65 : 93) / 100 / std::min(blocks, resident_warps / shape.warps);
  for (const int stages : {6, 4, 3}) {
    const bool useful = stages <= ceil_div(matrix.units(), shape.warps);
    if (useful && shared_bytes_of(matrix, rows, {shape.tiles, shape.warps, stages}) <= budget) {
      shape.stages = stages;
      break;
    }
  }
  while (shared_bytes_of(matrix, rows, shape) > queue.shared_bytes) shape.warps /= 2;
  return shape;
}

}  // namespace ingot::cuda
