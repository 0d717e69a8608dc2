// Moves pages and state slots between MLX and the host. Callers hold the lock of `with_mlx`.
#pragma once

#include <span>
#include <vector>

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// What one store holds of a `CacheCell`. On the host, a cell is its parts one after another.
struct CellPart {
  mx::array store;
  int axis = 0;
  int first = 0;
  int count = 0;
  std::span<std::byte> on_host;  // If not empty, the values lie here instead.
};

void save_parts(const std::vector<CellPart>& parts, std::span<std::byte> bytes);
void restore_parts(const std::vector<CellPart>& parts, std::span<const std::byte> bytes);

}  // namespace ingot::mlx_device
