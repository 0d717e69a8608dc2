// How Hopper's copy engine (TMA) is told about an array.
#pragma once

#include <array>
#include <cstdint>

namespace ingot::cuda {

/// The driver's `CUtensorMap`. A kernel takes it as a `__grid_constant__` parameter.
struct alignas(128) TensorMap {
  std::array<uint64_t, 16> opaque{};
};

/// A dense array of [planes][rows][row_bytes], which is copied in boxes of `box_rows` by `box_bytes`.
struct TensorShape {
  int64_t row_bytes = 0;
  int64_t rows = 0;
  int64_t planes = 1;
  int box_bytes = 0;
  int box_rows = 0;
  bool swizzled = false;  // as wgmma reads it; `box_bytes` is then 128
};

/// A box's first coordinate counts units of this many bytes.
constexpr int kTensorUnitBytes = 8;

TensorMap map_tensor(const void* data, const TensorShape& shape);

}  // namespace ingot::cuda
