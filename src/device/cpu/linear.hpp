#pragma once

#include <vector>

#include "device/cpu/context.hpp"

namespace ingot::cpu {

/// Runs linear steps: first each row is normed and quantized, then the threads share out the panels.
class LinearRunner {
 public:
  LinearRunner(const std::vector<WeightPtr>& matrices, int rows, int threads, Arena& arena);

  /// `residual` is null, or laid out as `out` is.
  void run(const Context& context, const step::Linear& linear, Rows x, const float* residual, Rows out) const;

 private:
  struct ThreadScratch {
    float* row;
    std::byte* strip;
    float* sums;
    float* gate;
  };

  struct Inputs {
    Activations floats;
    Activations quantized;
  };

  Inputs prepare(const Context& context, const step::Linear& linear, Rows x) const;

  float* normed_;
  std::byte* quantized_;
  std::vector<ThreadScratch> threads_;
};

}  // namespace ingot::cpu
