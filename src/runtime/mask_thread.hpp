#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/mask_source.hpp"

namespace ingot {

/// Finishes slow masks, at a lower priority than the steps have. It works in slices. A slice is due once as
/// many steps as it has itself have been given out, so short ones go first and none waits for ever.
class MaskThread {
 public:
  /// `on_slice` runs on the thread after each slice, and must not throw.
  explicit MaskThread(std::function<void()> on_slice);
  /// Waits for the slice that has begun.
  ~MaskThread();

  void add(std::shared_ptr<MaskSource> source);

 private:
  struct Job {
    std::shared_ptr<MaskSource> source;
    int64_t due_steps = 0;  // by `given_steps_`
  };

  std::list<Job>::iterator next_job();
  void run();

  std::function<void()> on_slice_;
  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::list<Job> jobs_;      // oldest first
  int64_t given_steps_ = 0;  // of all slices so far
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ingot
