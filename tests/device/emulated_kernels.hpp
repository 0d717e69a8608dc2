// The MLX device's paged kernels, from their own source, on the CPU.
#pragma once

#if defined(INGOT_HAS_MLX) && defined(__linux__)
#define INGOT_EMULATES_KERNELS

#include "device/mlx/paged_attention.hpp"

namespace ingot::test {

/// Runs the lanes of each warp in turns, from one exchange of values to the next.
class EmulatedKernels : public mlx_device::PagedKernels {
 public:
  using Array = ::mlx::core::array;

  mlx_device::Arrays prepare(const mlx_device::PagedShape& shape, const mlx_device::Arrays& inputs,
                             ::mlx::core::Dtype type) override;
  Array attend(const mlx_device::PagedShape& shape, const mlx_device::Arrays& inputs, float scale,
               const ::mlx::core::Shape& results, int threads) override;
  Array merge(const mlx_device::PagedShape& shape, const Array& results, const Array& table,
              const std::optional<Array>& sinks, ::mlx::core::Dtype type) override;

  int attended_rows = 0;
};

}  // namespace ingot::test
#endif
