#pragma once

#include <span>
#include <vector>

#include "device/cpu/context.hpp"
#include "device/cpu/state_slots.hpp"

namespace ingot::cpu {

/// Runs gated delta steps in two passes, the convolution and the recurrence. In each, a task takes one head
/// through all the rows of one segment.
class DeltaRunner {
 public:
  DeltaRunner(const Plan& plan, int rows, int threads, Arena& arena);

  /// `first_rows` has an entry for each segment.
  void run(const Context& context, const StateSlots& slots, const step::GatedDelta& delta,
           std::span<const Segment> segments, std::span<const int> first_rows, Rows x, Rows out) const;

 private:
  class Layer;

  struct ThreadScratch {
    const float** inputs;
    DeltaRates* rates;
  };

  float* mixed_;  // the queries, keys and values of each row, ready for the recurrence
  std::vector<ThreadScratch> threads_;
};

}  // namespace ingot::cpu
