#include "runtime/progress_relay.hpp"

#include "base/fail.hpp"

namespace ingot {

bool ProgressRelay::run(const std::function<void(const Monitor&)>& work) {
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

std::exception_ptr ProgressRelay::attend() {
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

/// Waits until the monitor has seen `progress`, so that a cancellation from there takes effect at once.
void ProgressRelay::pass_on(const Progress& progress) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return pending_ == nullptr; });
  pending_ = &progress;
  changed_.notify_all();
  changed_.wait(lock, [&] { return pending_ != &progress; });
  if (failure_) fail(ErrorCode::cancelled, "cancelled");
}

}  // namespace ingot
