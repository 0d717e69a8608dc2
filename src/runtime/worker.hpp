#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/draft/draft_model.hpp"
#include "runtime/pipeline.hpp"
#include "runtime/reply_thread.hpp"
#include "runtime/scheduler.hpp"

namespace ingot {

/// The thread that compiles, runs and destroys one model's executable, and its draft model's. Any thread may
/// call it. If memory runs out in a step, one request fails and the others go on. Any other exception stops
/// the model.
class Worker {
 public:
  using Compile = std::function<std::unique_ptr<Executable>(const Monitor&)>;

  struct Draft {
    SchedulerOptions options;
    Compile compile;
  };

  /// Returns when `compile` has, and throws what it threw. `monitor` is called on this thread.
  Worker(const SchedulerOptions& options, const Compile& compile, const Monitor& monitor,
         const std::optional<Draft>& draft = {});
  /// Waits for the steps in flight, and for what is to be written to disk. Requests that have not ended hear
  /// no more.
  ~Worker();

  /// These five are as in `Scheduler`.
  void check_room(int64_t requests);
  void add(Request request) { add_group({&request, 1}); }
  void add_group(std::span<Request> requests);
  void close(SessionId session) noexcept;
  void share(SessionId session);
  ModelStats stats() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// Makes a change under the mutex, and wakes the thread to see it.
  template <class Change>
  void wake_after(const Change& change);
  void run(Executable& executable, DraftModel* draft);
  void run_step(Executable& executable, Pipeline& pipeline, DraftModel* draft,
                std::unique_lock<std::mutex>& lock);
  SchedulerOptions with_disk_threads(SchedulerOptions options) const;
  bool may_save() const;
  bool disk_is_due(const DraftModel* draft) const;
  bool run_transfer(Executable& executable, DraftModel* draft, bool saves,
                    std::unique_lock<std::mutex>& lock);
  void run_transfers(Executable& executable, DraftModel* draft, std::unique_lock<std::mutex>& lock);
  void finish_saving(Executable& executable, DraftModel* draft, std::unique_lock<std::mutex>& lock);
  void encode_images(Executable& executable, std::unique_lock<std::mutex>& lock);
  void make_masks(bool may_wait, std::unique_lock<std::mutex>& lock);
  void ask_for_guesses(DraftModel& draft, std::unique_lock<std::mutex>& lock);
  void await_listeners(std::unique_lock<std::mutex>& lock);
  void await_sessions(std::unique_lock<std::mutex>& lock);

  mutable std::mutex mutex_;  // guards what follows; held while the device works only to recover
  std::condition_variable changed_;
  std::unique_ptr<DiskThreads> disk_threads_;  // if there is a cache on disk
  Scheduler scheduler_;
  std::map<std::thread::id, SessionId> stepping_;  // the session that each thread stepped last, lately
  Clock::duration step_time_{};                    // of the last step
  Clock::duration saving_time_{};                  // that the steps have earned, less what was spent
  bool stopping_ = false;
  std::optional<MaskThread> mask_thread_;  // from the first constrained request on
  ReplyThread replies_;
  std::thread thread_;
};

}  // namespace ingot
