#pragma once

#include <algorithm>
#include <array>

#include "plan/device.hpp"

namespace ingot {

/// The steps that an executable has in flight.
class Pipeline {
 public:
  explicit Pipeline(Executable& executable)
      : executable_(executable), depth_(std::min(executable.depth(), kMostDepth)) {}

  bool empty() const { return count_ == 0; }
  bool full() const { return count_ == depth_; }
  void submit(const Batch& batch);
  /// For the oldest step.
  StepResult wait();
  /// Waits for all, and drops their results.
  void drain();

 private:
  /// With more, a device could ask for a mask before the step that it depends on is committed.
  static constexpr int kMostDepth = 2;

  Executable& executable_;
  int depth_;
  std::array<Ticket, kMostDepth> tickets_{};  // oldest first
  int count_ = 0;
};

}  // namespace ingot
