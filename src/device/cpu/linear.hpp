#pragma once

#include <span>
#include <vector>

#include "device/cpu/linear_inputs.hpp"
#include "device/cpu/updates.hpp"

namespace ingot::cpu {

/// Consecutive rows that meet one matrix of a stack.
struct RowGroup {
  int matrix;
  int first;
  int count;
};

/// What a step does beside its products.
struct LinearExtras {
  const float* residual = nullptr;        // laid out as the output is
  const UpdateRunner* updates = nullptr;  // which have reduced the input
  /// A step that follows with the same groups of rows. Threads that wait fetch its first weights.
  const step::Linear* next = nullptr;
};

/// Runs linear steps: first each row is normed and put in the forms that its matrices take, then the threads
/// share out the panels.
class LinearRunner {
 public:
  LinearRunner(const Kernels& kernels, const std::vector<Stack>& matrices, int rows, int threads,
               Arena& arena);

  /// Takes any number of rows, `rows` at a time. With updates, x has no more than `rows`.
  void run(const Context& context, const step::Linear& linear, Rows x, Rows out,
           LinearExtras extras = {}) const;
  /// With stacks of matrices. Row r of `out` comes from row `sources[r]` of x, or from row r if that is null.
  void run_groups(const Context& context, const step::Linear& linear, std::span<const RowGroup> groups,
                  Rows x, const int* sources, Rows out, const step::Linear* next = nullptr) const;

 private:
  struct ThreadScratch {
    std::byte* strip;
    float* sums;
    float* gate;
    float* pair_sums;  // of all the panels in pairs that a task has
  };

  class Task;

  void multiply(const Context& context, const step::Linear& linear, std::span<const RowGroup> groups,
                const PreparedRows& inputs, Rows out, const LinearExtras& extras) const;

  int rows_;
  RowPreparer inputs_;
  std::vector<ThreadScratch> threads_;
};

}  // namespace ingot::cpu
