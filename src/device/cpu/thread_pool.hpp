#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ingot::cpu {

/// Threads that share out loops. Each starts on its own stretch of the tasks and then takes from the others'.
/// A loop waits only for tasks that were begun, never for a thread to show up, so it keeps its pace when
/// there are more threads than free cores.
class ThreadPool {
 public:
  /// `threads` counts the caller of `run`.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(stretches_.size()); }

  /// Calls `body(task, thread)` for each task in [0, count), with `thread` below `size()`, and rethrows the
  /// first exception. Loops of different callers take turns.
  template <class Body>
  void run(int count, const Body& body) {
    run(count, &body,
        [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

  /// Memory that is read from its start, in one stream or two side by side.
  using Streams = std::array<const std::byte*, 2>;

  /// Has the calling thread fetch the first part of these into its cache whenever it waits, so that the
  /// memory stays busy between loops. They may be null, or be freed meanwhile.
  static void read_ahead(const Streams& streams);

 private:
  using Call = void (*)(const void* body, int task, int thread);

  static constexpr size_t kApart = 128;  // keeps variables off each other's pair of cache lines
  static constexpr uint32_t kOpen = 1U << 31;

  struct alignas(kApart) Stretch {
    std::atomic<int> next;
    int end = 0;
  };

  /// Where threads wait for a condition on atomics: spinning at first, then asleep.
  class Waiters {
   public:
    template <class Condition>
    void wait(bool yield, const Condition& condition);
    void wake();

   private:
    std::atomic<int> asleep_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run(int count, const void* body, Call call);
  void serve(int thread);
  void work(int thread);
  void stop();

  std::vector<Stretch> stretches_;
  std::vector<std::thread> threads_;
  alignas(kApart) std::atomic<uint32_t> loops_ = 0;  // counts up to call the threads
  std::atomic<bool> stopping_ = false;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(kApart) std::atomic<uint32_t> gate_ = 0;  // kOpen, plus the threads that are in the loop
  alignas(kApart) std::mutex turn_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  Waiters idle_;
  alignas(kApart) Waiters caller_;
};

}  // namespace ingot::cpu
