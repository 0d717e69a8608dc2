#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "base/current_error.hpp"
#include "plan/device.hpp"

namespace ingot {

/// The steps that an executable has in flight.
class Pipeline {
 public:
  explicit Pipeline(Executable& executable)
      : executable_(executable), depth_(std::min(executable.depth(), kMostDepth)) {}

  bool empty() const { return count_ == 0; }
  bool full() const { return count_ == depth_; }
  void submit(const Batch& batch) {
    tickets_[count_] = executable_.submit(batch);
    ++count_;
  }
  /// For the oldest step.
  StepResult wait() {
    const Ticket oldest = std::exchange(tickets_[0], tickets_[1]);
    --count_;
    return executable_.wait(oldest);
  }
  /// Waits for all, and drops their results.
  void drain() {
    while (!empty()) {
      try {
        wait();
      } catch (...) {
        if (current_error().code() != ErrorCode::out_of_memory) throw;
      }
    }
  }

 private:
  /// With more, a device could ask for a mask before the step that it depends on is committed.
  static constexpr int kMostDepth = 2;

  Executable& executable_;
  int depth_;
  std::array<Ticket, kMostDepth> tickets_{};  // oldest first
  int count_ = 0;
};

}  // namespace ingot
