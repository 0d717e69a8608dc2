// Waiting for the library while other Python threads run and Ctrl-C is heard.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ingot/generation.hpp"

namespace ingot::python {

namespace nb = nanobind;

/// How often a wait looks for signals.
constexpr std::chrono::milliseconds kPatience{50};

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is exiting, and ends a daemon thread by unwinding it, which would abort here.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// The latest progress of another thread's work, and its notices.
class ProgressBoard {
 public:
  void post(const Progress& progress) {
    const std::lock_guard lock(mutex_);
    latest_ = progress;
  }

  void post(std::string_view notice) {
    const std::lock_guard lock(mutex_);
    notices_.emplace_back(notice);
  }

  /// Warns of each notice. Calls `report(stage, done, total)`, unless it is None or there is nothing new.
  void pass_on(nb::handle report) {
    std::unique_lock lock(mutex_);
    const std::optional<Progress> progress = std::exchange(latest_, std::nullopt);
    const std::vector<std::string> notices = std::exchange(notices_, {});
    lock.unlock();
    for (const std::string& notice : notices) {
      constexpr int kCallersFrame = 2;  // above the package's own
      if (PyErr_WarnFormat(PyExc_RuntimeWarning, kCallersFrame, "%s", notice.c_str()) != 0)
        throw nb::python_error();
    }
    if (progress && !report.is_none())
      report(nb::cast(progress->stage).attr("name"), progress->done, progress->total);
  }

 private:
  std::mutex mutex_;
  std::optional<Progress> latest_;
  std::vector<std::string> notices_;
};

/// Runs `work(monitor)` on a thread of its own, and cancels it if a signal handler or `report` raises.
template <class Work>
auto monitored(nb::handle report, const Work& work) {
  ProgressBoard board;
  const Monitor monitor{.on_progress = [&](const Progress& progress) { board.post(progress); },
                        .on_notice = [&](std::string_view notice) { board.post(notice); }};
  auto result = std::async(std::launch::async, [&] { return work(monitor); });
  try {
    for (bool ready = false; !ready;) {
      ready = without_gil([&] { return result.wait_for(kPatience) == std::future_status::ready; });
      check_signals();
      board.pass_on(report);
    }
  } catch (...) {
    monitor.cancel.cancel();
    without_gil([&] { result.wait(); });
    throw;
  }
  return result.get();
}

/// A generation, and as much of its reply as has been read.
class Reader {
 public:
  Reader(Generation generation, CancelToken cancel)
      : cancel_(std::move(cancel)), generation_(std::move(generation)) {
    generation_.on_ready([this] {
      const std::lock_guard lock(mutex_);
      woken_ = true;
      changed_.notify_all();
    });
  }

  /// Empty after the `finish` event.
  std::optional<Event> next() {
    while (!finished_) {
      if (std::optional<Event> event = generation_.poll()) {
        reply_.add(*event);
        finished_ = event->kind == Event::Kind::finish;
        return event;
      }
      without_gil([this] {
        std::unique_lock lock(mutex_);
        changed_.wait_for(lock, kPatience, [this] { return std::exchange(woken_, false); });
      });
      check_signals();
    }
    return std::nullopt;
  }

  void cancel() const { cancel_.cancel(); }
  const Reply& reply() const { return reply_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  CancelToken cancel_;
  Reply reply_;  // This and `finished_` are guarded by the GIL.
  bool finished_ = false;
  Generation generation_;  // Last, so that it stops waking before the rest is destroyed.
};

}  // namespace ingot::python
