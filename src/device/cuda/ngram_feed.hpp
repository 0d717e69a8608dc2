#pragma once

#include <exception>

#include "device/cuda/program.hpp"
#include "plan/ngrams.hpp"

namespace ingot::cuda {

/// Reads a step's rows of its n-gram tables, which only the host can do. That runs on a queue of its own:
/// beside the step before if all tokens are known, and otherwise beside the step's first layers.
class NgramFeed {
 public:
  /// What one step needs until it has been waited for.
  struct Order {
    Buffer rows;  // see `NgramTable::first`
    Owned<cudaEvent_t> filled = make_event();
    NgramFeed* feed = nullptr;
    Batch batch;  // only its tokens, and its segments' states
    std::exception_ptr failure;
  };

  NgramFeed(const Program& program, const StepLimits& limits);
  ~NgramFeed();

  /// Comes before the step's kernels go on `queue`.
  void send(const Queue& queue, const Batch& batch, Order& order);

 private:
  void look_up(const Order& order);

  const Program& program_;
  NgramStates states_;
  Buffer last_samples_;
  Owned<cudaStream_t> stream_ = make_stream();
  Owned<cudaEvent_t> sampled_ = make_event();
};

}  // namespace ingot::cuda
