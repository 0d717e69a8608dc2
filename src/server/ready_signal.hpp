#pragma once

#include <functional>
#include <mutex>
#include <utility>

namespace ingot::server {

/// Carries the news that what a task waits for is ready, from any thread to the transport. Whoever sees it
/// raised also sees what was written before that.
class ReadySignal {
 public:
  void raise() {
    const std::lock_guard lock(mutex_);
    is_raised_ = true;
    if (wake_) wake_();
  }

  bool is_raised() const {
    const std::lock_guard lock(mutex_);
    return is_raised_;
  }

  /// `wake` runs now, and when it is raised. Once this returns, any earlier one runs no more.
  void listen(std::function<void()> wake) {
    const std::lock_guard lock(mutex_);
    wake_ = std::move(wake);
    if (wake_) wake_();
  }

 private:
  mutable std::mutex mutex_;
  std::function<void()> wake_;
  bool is_raised_ = false;
};

}  // namespace ingot::server
