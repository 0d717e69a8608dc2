#pragma once

#include <span>
#include <vector>

#include "device/cpu/context.hpp"
#include "device/cpu/updates.hpp"

namespace ingot::cpu {

/// Consecutive rows that meet one matrix of a stack.
struct RowGroup {
  int matrix;
  int first;
  int count;
};

/// Runs linear steps: first each row is normed and quantized, then the threads share out the panels.
class LinearRunner {
 public:
  LinearRunner(const std::vector<Stack>& matrices, int rows, int threads, Arena& arena);

  /// Takes any number of rows, `rows` at a time. `residual` is null, or laid out as `out` is. Any `updates`
  /// have reduced x, which then has no more than `rows`.
  void run(const Context& context, const step::Linear& linear, Rows x, const float* residual, Rows out,
           const UpdateRunner* updates = nullptr) const;
  /// With stacks of matrices. Row r of `out` comes from row `sources[r]` of x, or from row r if that is null.
  void run_groups(const Context& context, const step::Linear& linear, std::span<const RowGroup> groups,
                  Rows x, const int* sources, Rows out) const;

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

  Inputs prepare(const Context& context, const step::Linear& linear, Rows x, const int* sources,
                 int rows) const;
  void multiply(const Context& context, const step::Linear& linear, std::span<const RowGroup> groups,
                const Inputs& inputs, const float* residual, Rows out,
                const UpdateRunner* updates = nullptr) const;

  int rows_;
  float* normed_;
  std::byte* quantized_;
  std::vector<ThreadScratch> threads_;
};

}  // namespace ingot::cpu
