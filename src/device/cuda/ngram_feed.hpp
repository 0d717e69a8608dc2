#pragma once

#include "device/cuda/program.hpp"
#include "plan/ngrams.hpp"

namespace ingot::cuda {

/// Reads a step's rows of its n-gram tables, which only the host can do.
class NgramFeed {
 public:
  NgramFeed(const Program& program, const StepLimits& limits);

  /// Fills `rows` as `NgramTable::first` lays them out. If a token is still being sampled, it waits for the
  /// queue: a callback on that queue takes longer to wake than this thread takes to launch.
  void look_up(const Queue& queue, const Batch& batch, float* rows);
  NgramStates& states() { return states_; }

 private:
  const Program& program_;
  NgramStates states_;
  Buffer last_samples_;
};

}  // namespace ingot::cuda
