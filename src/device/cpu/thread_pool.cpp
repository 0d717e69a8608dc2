#include "device/cpu/thread_pool.hpp"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/fail.hpp"

namespace ingot::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// The loops of a step are microseconds apart, and two steps a few hundred. Waking a thread takes some fifty.
constexpr std::chrono::microseconds kYieldAfter(30);
constexpr std::chrono::microseconds kSleepAfter(500);

/// What a thread reads ahead. A wait seldom lasts for more, and most cores have this much cache of their own.
constexpr int kReadAheadBytes = 512 << 10;

struct ReadAhead {
  ThreadPool::Streams streams{};
  int offset = 0;
  int end = 0;
};

thread_local ReadAhead ahead;

/// Passes a fraction of a microsecond.
void relax() {
  constexpr int kLineBytes = 64;
  constexpr int kLinesAtOnce = 8;
  if (ahead.offset < ahead.end) {
    for (int line = 0; line < kLinesAtOnce; ++line, ahead.offset += kLineBytes) {
      for (const std::byte* stream : ahead.streams) {
        if (stream != nullptr) __builtin_prefetch(stream + ahead.offset, 0, 2);
      }
    }
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

template <class Condition>
void ThreadPool::Waiters::wait(bool yield, const Condition& condition) {
  if (condition()) return;
  const auto start = Clock::now();
  for (Clock::duration waited{}; waited < kSleepAfter; waited = Clock::now() - start) {
    if (yield && waited > kYieldAfter) std::this_thread::yield();
    for (int i = 0; i < 32; ++i) {
      if (condition()) return;
      relax();
    }
  }
  std::unique_lock lock(mutex_);
  ++asleep_;
  changed_.wait(lock, condition);
  --asleep_;
}

void ThreadPool::Waiters::wake() {
  if (asleep_ == 0) return;
  { const std::lock_guard lock(mutex_); }  // A thread that has counted itself is now waiting.
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) : stretches_(threads) {
  threads_.reserve(threads);
  try {
    for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::device, "cannot start {} threads: {}", threads, error.what());
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::read_ahead(const Streams& streams) {
  ahead = {streams, 0, streams[1] != nullptr ? kReadAheadBytes / 2 : kReadAheadBytes};
}

void ThreadPool::stop() {
  stopping_ = true;
  idle_.wake();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int count, const void* body, Call call) {
  if (count <= 1 || size() == 1) {
    for (int task = 0; task < count; ++task) call(body, task, 0);
    return;
  }
  const std::lock_guard turn(turn_);
  int first = 0;
  for (int thread = 0; thread < size(); ++thread) {
    stretches_[thread].next.store(first, std::memory_order_relaxed);
    stretches_[thread].end = first = static_cast<int>(int64_t{count} * (thread + 1) / size());
  }
  body_ = body;
  call_ = call;
  gate_ += kOpen;
  ++loops_;
  idle_.wake();
  work(0);
  gate_ -= kOpen;
  // The step cannot go on without this thread, so it does not offer its core to other programs.
  caller_.wait(false, [&] { return gate_ == 0; });
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    idle_.wait(true, [&] { return loops_ != seen || stopping_; });
    if (stopping_) return;
    seen = loops_;
    if ((gate_++ & kOpen) != 0) work(thread);
    if (--gate_ == 0) caller_.wake();
  }
}

void ThreadPool::work(int thread) {
  try {
    for (int i = 0; i < size(); ++i) {
      Stretch& stretch = stretches_[(thread + i) % size()];
      while (stretch.next.load(std::memory_order_relaxed) < stretch.end) {
        const int task = stretch.next.fetch_add(1, std::memory_order_relaxed);
        if (task < stretch.end) call_(body_, task, thread);
      }
    }
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
}

}  // namespace ingot::cpu
