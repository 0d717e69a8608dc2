#pragma once

#include "device/cpu/linear.hpp"

namespace ingot::cpu {

/// Sorts a few rows at a time by head, so that each head's matrix meets consecutive rows.
class HeadLinearRunner {
 public:
  HeadLinearRunner(const Kernels& kernels, const Plan& plan, int rows, int threads, Arena& arena);

  void run(const Context& context, const step::HeadLinear& step, Rows x, Rows out);

 private:
  struct Sizes;

  HeadLinearRunner(const Kernels& kernels, const Sizes& sizes, int rows, int threads, Arena& arena);

  int rows_;
  LinearRunner matmuls_;
  float* inputs_;
  float* results_;
  std::vector<RowGroup> groups_;
};

}  // namespace ingot::cpu
