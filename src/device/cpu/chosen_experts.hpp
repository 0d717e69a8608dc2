#pragma once

#include <span>
#include <vector>

#include "device/cpu/linear.hpp"
#include "device/cpu/routing.hpp"

namespace ingot::cpu {

/// Multiplies rows by the experts that they have chosen. Each choice gets a row of its own, and these are
/// sorted by expert, so that one pass over the chosen matrices serves the whole batch.
class ChosenExperts {
 public:
  ChosenExperts(const Kernels& kernels, std::span<const op::Experts* const> ops, int rows, int threads,
                Arena& arena);

  /// Where a row's choices go before `add`.
  std::span<Choice> choices_of(const step::ExpertStacks& stacks, int row) const {
    return {choices_ + int64_t{row} * stacks.chosen, static_cast<size_t>(stacks.chosen)};
  }
  /// Adds each row's weighted results to `out`. It allocates nothing.
  void add(const Context& context, const step::ExpertStacks& stacks, Rows x, float* out, int64_t out_stride);

 private:
  /// The largest of each over the ops.
  struct Sizes;

  ChosenExperts(const Kernels& kernels, const Sizes& sizes, int rows, int threads, Arena& arena);

  void sort_choices(int rows, int chosen, int experts);

  LinearRunner matmuls_;
  Choice* choices_;  // [rows][chosen]
  int* sources_;     // the row of x for each sorted row
  float* inner_;
  float* results_;
  std::vector<int> next_rows_;  // of each expert, while sorting
  std::vector<RowGroup> groups_;
};

}  // namespace ingot::cpu
