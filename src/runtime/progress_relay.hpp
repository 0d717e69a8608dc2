#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>

#include "base/fail.hpp"

namespace ingot {

/// Lets one thread do some work while another, which owns the monitor, reports its progress.
class ProgressRelay {
 public:
  explicit ProgressRelay(const Monitor& monitor) : monitor_(monitor) {}

  /// On the working thread. Returns whether the work succeeded.
  template <class Work>
  bool run(const Work& work) {
    std::exception_ptr failure;
    try {
      Monitor inner{.cancel = monitor_.cancel};
      if (monitor_.on_progress) inner.on_progress = [this](const Progress& progress) { pass_on(progress); };
      work(inner);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = failure;
    over_ = true;
    changed_.notify_all();
    return !failure_;
  }

  /// On the monitor's thread, until the work is over. Returns what the work or the monitor threw.
  std::exception_ptr attend() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return over_ || pending_ != nullptr; });
      if (over_) return failure_;
      try {
        if (!failure_) monitor_.on_progress(*pending_);
      } catch (...) {
        failure_ = std::current_exception();
      }
      pending_ = nullptr;
      changed_.notify_all();
    }
  }

 private:
  /// Waits until the monitor has seen `progress`, so that a cancellation from there takes effect at once.
  void pass_on(const Progress& progress) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return pending_ == nullptr; });
    pending_ = &progress;
    changed_.notify_all();
    changed_.wait(lock, [&] { return pending_ != &progress; });
    if (failure_) fail(ErrorCode::cancelled, "cancelled");
  }

  const Monitor& monitor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Progress* pending_ = nullptr;
  std::exception_ptr failure_;
  bool over_ = false;
};

}  // namespace ingot
