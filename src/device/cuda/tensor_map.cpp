#include "device/cuda/tensor_map.hpp"

#include "base/fail.hpp"
#include "device/cuda/driver.hpp"

namespace ingot::cuda {

TensorMap map_tensor(const void* data, const TensorShape& shape) {
  static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) && alignof(TensorMap) >= alignof(CUtensorMap));
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(driver_function("cuTensorMapEncodeTiled"));
  const auto row_bytes = static_cast<cuuint64_t>(shape.row_bytes);
  const auto rows = static_cast<cuuint64_t>(shape.rows);
  const std::array<cuuint64_t, 3> sizes{row_bytes / kTensorUnitBytes, rows,
                                        static_cast<cuuint64_t>(shape.planes)};
  const std::array<cuuint64_t, 2> strides{row_bytes, rows * row_bytes};
  const std::array<cuuint32_t, 3> box{static_cast<cuuint32_t>(shape.box_bytes / kTensorUnitBytes),
                                      static_cast<cuuint32_t>(shape.box_rows), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  TensorMap map;
  const CUresult status = encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT64,
                                 sizes.size(), const_cast<void*>(data), sizes.data(), strides.data(),
                                 box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 shape.swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    fail(ErrorCode::device, "CUDA failed to map a tensor: error {}", static_cast<int>(status));
  return map;
}

}  // namespace ingot::cuda
