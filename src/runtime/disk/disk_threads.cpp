#include "runtime/disk/disk_threads.hpp"

#include <utility>

#include "base/thread_priority.hpp"

namespace ingot {

DiskThreads::DiskThreads(Task on_done) : on_done_(std::move(on_done)) {
  writer_.add(lower_thread_priority);
}

DiskThreads::Lane::~Lane() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void DiskThreads::Lane::add(Task task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void DiskThreads::Lane::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    on_done_();
  }
}

}  // namespace ingot
