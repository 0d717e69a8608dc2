#pragma once

#include <exception>

#include "device/cuda/program.hpp"
#include "plan/ngrams.hpp"

namespace ingot::cuda {

/// Sends a step the rows of its n-gram tables, which only the host can read. The work waits on the GPU's
/// queue for the samples of the step before, so the host still runs ahead.
class NgramFeed {
 public:
  /// What one step needs until it has been waited for.
  struct Order {
    NgramFeed* feed = nullptr;
    Batch batch;
    std::exception_ptr failure;
  };

  NgramFeed(const Program& program, const StepLimits& limits);

  /// Comes before the step's kernels.
  void send(const Queue& queue, const Batch& batch, Order& order);

 private:
  void look_up(const Batch& batch);

  const Program& program_;
  NgramStates states_;
  Buffer last_samples_;
  std::vector<Buffer> rows_;  // for each table
};

}  // namespace ingot::cuda
