#pragma once

#include <vector>

#include "device/cpu/context.hpp"
#include "plan/updates.hpp"

namespace ingot::cpu {

/// Applies LoRA's updates to a linear step. Rows are taken in the order of their adapters, so that those of
/// one adapter pass its matrices as tiles.
class UpdateRunner {
 public:
  UpdateRunner(const Program& program, const std::vector<Stack>& matrices, int rows, int threads,
               Arena& arena);

  /// For the steps of one routine.
  void begin(AdapterRows rows) { sorted_ = std::move(rows); }

  /// Makes the low-rank values of each row that the step updates. Returns whether there are any.
  bool reduce(const Context& context, const step::Linear& linear, Rows x);
  /// After that, adds the updates to one panel of a part's products, which are [rows][kPanelWidth].
  void expand(const Context& context, const Part& part, int panel, float* sums) const;

 private:
  /// Some of one adapter's rows, and one panel of its `down`.
  struct Task {
    AdapterRows::Group rows;
    int panel;
  };

  AdapterRows sorted_;
  std::vector<Task> tasks_;
  Rows values_;                 // in the order of `sorted_`
  std::vector<float*> inputs_;  // a task's, for each thread
};

}  // namespace ingot::cpu
