#pragma once

#include <optional>

#include "device/cuda/blas.hpp"
#include "device/cuda/kernels/gemm.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Whether the wgmma kernel leaves some of the matmul's output to a pass over its rows.
bool needs_pass(const Matmul& matmul);

/// Chooses and launches the kernels for matmuls of many rows.
class LargeMatmuls {
 public:
  LargeMatmuls(const Program& program, const Queue& queue);

  /// Whether `multiply` takes a `Matmul`.
  bool available() const { return blas_.has_value(); }
  /// The input is already normed, and no norm is left to the next matmul.
  void multiply(const Matmul& matmul, int rows);
  /// For a matrix with fixed splits. It gives the bits of the kernel for few rows, and treats norms as that
  /// does.
  void multiply_in_splits(const Matmul& matmul, int rows) const;
  /// Follows `route`, if `Routing::by_wgmma`.
  void multiply(const Experts& experts, int rows) const;

 private:
  std::optional<GemmShape> gemm_shape(const Matmul& matmul, int rows) const;
  void by_streaming(const Matmul& matmul, int rows) const;
  void by_gemm(const Matmul& matmul, int rows, const GemmShape& shape) const;
  void by_library(const Matmul& matmul, int rows);
  void launch_gemm(Gemm gemm, int rows, const GemmShape& shape = {}) const;
  void launch_library(const Matmul& matmul, int rows, void* output, bool f32);
  void finish_raw(const Matmul& matmul, int rows, int terms = 1) const;

  const Program& program_;
  Queue queue_;
  std::optional<Blas> blas_;
};

}  // namespace ingot::cuda
