#pragma once

#include <span>
#include <vector>

#include "device/cpu/convolution.hpp"

namespace ingot::cpu {

/// Runs gated delta and Mamba steps in two passes, the convolution and the recurrence. In each, a task takes
/// one head through all the rows of one segment.
class DeltaRunner {
 public:
  DeltaRunner(const ConvolutionRunner& convolutions, int rows, int threads, Arena& arena);

  /// `first_rows` has an entry for each segment.
  void run(const Context& context, const StateSlots& slots, const step::GatedDelta& delta,
           std::span<const Segment> segments, std::span<const int> first_rows, Rows x, Rows out) const;

 private:
  class Layer;

  const ConvolutionRunner& convolutions_;
  std::vector<DeltaRates*> rates_;  // each thread's scratch
};

}  // namespace ingot::cpu
