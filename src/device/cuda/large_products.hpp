#pragma once

#include <optional>

#include "device/cuda/blas.hpp"
#include "device/cuda/kernels/gemm.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Chooses and launches the kernels for products of many rows. Their inputs are already normed, and they
/// leave no norm to the next product.
class LargeProducts {
 public:
  LargeProducts(const Program& program, const Queue& queue);

  /// Whether `multiply` takes a `Product`.
  bool available() const { return blas_.has_value(); }
  void multiply(const Product& product, int rows);
  /// Follows `route`, if `Routing::by_wgmma`.
  void multiply(const Experts& experts, int rows) const;

 private:
  std::optional<GemmShape> gemm_shape(const Product& product, int rows) const;
  void by_streaming(const Product& product, int rows) const;
  void by_gemm(const Product& product, int rows, const GemmShape& shape) const;
  void by_library(const Product& product, int rows);
  void launch_gemm(Gemm gemm, int rows, const GemmShape& shape = {}) const;
  void launch_library(const Product& product, int rows, void* output, bool wide);
  void finish_raw(const Product& product, int rows, int terms = 1) const;

  const Program& program_;
  Queue queue_;
  std::optional<Blas> blas_;
};

}  // namespace ingot::cuda
