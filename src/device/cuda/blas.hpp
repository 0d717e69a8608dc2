#pragma once

#include <memory>

#include "device/cuda/kernels/matrix.hpp"

namespace ingot::cuda {

/// `output[rows, outputs] = input[rows, columns] * weights[outputs, columns]^T`, all row-major.
struct BlasShape {
  int rows = 0;
  int outputs = 0;
  int columns = 0;
  int output_stride = 0;
  bool f32 = false;  // the output is f32, not bf16
  bool fp8 = false;  // the input and the weights are E4M3, not bf16
};

/// Large matmuls through cuBLASLt.
class Blas {
 public:
  /// Whether the library is installed. It is opened on demand, so that a program starts without it.
  static bool available();

  Blas(std::byte* workspace, int64_t workspace_bytes);
  ~Blas();

  void multiply(const Queue& queue, const BlasShape& shape, const void* input, const void* weights,
                void* output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::cuda
