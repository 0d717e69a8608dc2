#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace ingot {

/// Runs work that waits for the disk, at some time after it was given. No task throws.
class DiskTasks {
 public:
  using Task = std::function<void()>;

  virtual ~DiskTasks() = default;

  /// A request waits for these. They may run in any order.
  virtual void add_reading(Task task) = 0;
  /// Nobody waits for these. They run in order.
  virtual void add_writing(Task task) = 0;
};

/// One thread at a time adds tasks. All have run once it is destroyed.
class DiskThreads final : public DiskTasks {
 public:
  /// `on_done` runs on a task's thread after it, and must not throw.
  explicit DiskThreads(Task on_done);

  void add_reading(Task task) override { readers_[readings_++ % readers_.size()].add(std::move(task)); }
  void add_writing(Task task) override { writer_.add(std::move(task)); }

 private:
  class Lane {
   public:
    Lane(const Task& on_done) : on_done_(on_done) {}
    ~Lane();

    void add(Task task);

   private:
    void run();

    const Task& on_done_;
    std::mutex mutex_;  // guards what follows
    std::condition_variable changed_;
    std::deque<Task> tasks_;
    bool stopping_ = false;
    std::thread thread_{[this] { run(); }};
  };

  Task on_done_;
  /// One thread checks about 1.5 GB a second, and disks read faster.
  std::array<Lane, 4> readers_{{{on_done_}, {on_done_}, {on_done_}, {on_done_}}};
  Lane writer_{on_done_};
  size_t readings_ = 0;
};

}  // namespace ingot
