#include "runtime/worker.hpp"

#include <algorithm>
#include <utility>

#include "base/current_error.hpp"
#include "base/fail.hpp"
#include "runtime/progress_relay.hpp"

namespace ingot {
namespace {

/// Sessions have a quarter of a step's time, within these bounds, to come back for the next step.
constexpr std::chrono::microseconds kShortestGrace{1000};
constexpr std::chrono::microseconds kLongestGrace{10000};

/// The tower runs for this long, or one stage if that is longer, before the streams get their next step.
constexpr std::chrono::milliseconds kTowerTurn{50};

template <class Work>
auto unlocked(std::unique_lock<std::mutex>& lock, const Work& work) {
  struct Relock {
    std::unique_lock<std::mutex>& lock;
    ~Relock() { lock.lock(); }
  };
  lock.unlock();
  const Relock relock{lock};
  return work();
}

Error as_fatal(const Error& cause) {
  try {
    return {ErrorCode::device, fmt::format("the model has stopped: {}", cause.what())};
  } catch (const std::bad_alloc&) {
    return cause;
  }
}

}  // namespace

Worker::Worker(const SchedulerOptions& options, const Compile& compile, const Monitor& monitor,
               const std::optional<Draft>& draft)
    : scheduler_(options) {
  const auto relay = std::make_shared<ProgressRelay>(monitor);
  thread_ = std::thread([this, relay, &compile, &draft] {
    std::unique_ptr<Executable> executable;
    std::unique_ptr<DraftModel> draft_model;
    const auto compile_all = [&](const Monitor& inner) {
      executable = compile(inner);
      if (draft) draft_model = std::make_unique<DraftModel>(draft->options, draft->compile(inner));
    };
    if (relay->run(compile_all)) run(*executable, draft_model.get());
  });
  if (const std::exception_ptr failure = relay->attend()) {
    thread_.join();
    std::rethrow_exception(failure);
  }
}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Worker::add(Request request) {
  {
    const std::lock_guard lock(mutex_);
    if (request.session != kNoSession) stepping_[std::this_thread::get_id()] = request.session;
    scheduler_.add(std::move(request));
  }
  changed_.notify_one();
}

void Worker::close(SessionId session) noexcept {
  {
    const std::lock_guard lock(mutex_);
    scheduler_.close(session);
    std::erase_if(stepping_, [&](const auto& entry) { return entry.second == session; });
  }
  changed_.notify_one();
}

void Worker::share(SessionId session) {
  {
    const std::lock_guard lock(mutex_);
    scheduler_.share(session);
  }
  changed_.notify_one();
}

ModelStats Worker::stats() const {
  const std::lock_guard lock(mutex_);
  return scheduler_.stats();
}

void Worker::run(Executable& executable, DraftModel* draft) {
  Pipeline pipeline(executable);
  std::unique_lock lock(mutex_);
  try {
    for (;;) {
      changed_.wait(lock, [&] { return stopping_ || scheduler_.busy() || scheduler_.damaged(); });
      if (stopping_ && pipeline.empty()) return;
      try {
        run_step(executable, pipeline, draft, lock);
      } catch (...) {
        const Error error = current_error();
        if (error.code() != ErrorCode::out_of_memory) throw;
        scheduler_.blame(error);
      }
      if (!scheduler_.damaged()) continue;
      pipeline.drain();
      scheduler_.restart();
    }
  } catch (...) {
    scheduler_.fail(as_fatal(current_error()));
  }
}

void Worker::run_step(Executable& executable, Pipeline& pipeline, DraftModel* draft,
                      std::unique_lock<std::mutex>& lock) {
  if (pipeline.empty()) encode_images(executable, lock);
  if (pipeline.empty() && draft != nullptr) ask_for_guesses(*draft, lock);
  const Clock::time_point start = Clock::now();
  // Running ahead would split sessions into two crowds that take turns.
  while (!stopping_ && (stepping_.empty() ? !pipeline.full() : pipeline.empty())) {
    const std::optional<Batch> batch = scheduler_.schedule();
    if (!batch) break;
    unlocked(lock, [&] { pipeline.submit(*batch); });
  }
  if (pipeline.empty()) return;
  scheduler_.commit(unlocked(lock, [&] { return pipeline.wait(); }));
  if (!stepping_.empty()) await_sessions(lock, Clock::now() - start);
}

void Worker::encode_images(Executable& executable, std::unique_lock<std::mutex>& lock) {
  for (const Clock::time_point end = Clock::now() + kTowerTurn; !stopping_ && Clock::now() < end;) {
    const std::optional<TowerStage> next = scheduler_.next_stage();
    if (!next) return;
    try {
      scheduler_.commit_stage(*next,
                              unlocked(lock, [&] { return executable.encode(*next->picture, next->stage); }));
    } catch (...) {
      const Error error = current_error();
      if (error.code() == ErrorCode::device) throw;
      scheduler_.fail_stage(*next, error);
    }
  }
}

void Worker::ask_for_guesses(DraftModel& draft, std::unique_lock<std::mutex>& lock) {
  std::vector<Request> requests = scheduler_.draft_requests();
  if (!requests.empty()) unlocked(lock, [&] { draft.run(std::move(requests)); });
}

/// Gives the threads whose sessions were just answered a moment to ask again, so that they stay in one batch.
void Worker::await_sessions(std::unique_lock<std::mutex>& lock, Clock::duration step_time) {
  const auto answered = [&](const auto& entry) { return scheduler_.between_steps(entry.second); };
  changed_.wait_for(lock, std::clamp<Clock::duration>(step_time / 4, kShortestGrace, kLongestGrace),
                    [&] { return stopping_ || std::none_of(stepping_.begin(), stepping_.end(), answered); });
  std::erase_if(stepping_, answered);
}

}  // namespace ingot
