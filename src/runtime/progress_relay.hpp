#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "ingot/progress.hpp"

namespace ingot {

/// Lets one thread do some work while another, which owns the monitor, reports its progress.
class ProgressRelay {
 public:
  explicit ProgressRelay(const Monitor& monitor) : monitor_(monitor) {}

  /// On the working thread. Returns whether the work succeeded.
  bool run(const std::function<void(const Monitor&)>& work);
  /// On the monitor's thread, until the work is over. Returns what the work or the monitor threw.
  std::exception_ptr attend();

 private:
  void pass_on(const Progress& progress);

  const Monitor& monitor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Progress* pending_ = nullptr;
  std::exception_ptr failure_;
  bool over_ = false;
};

}  // namespace ingot
