#include "runtime/worker.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/current_error.hpp"
#include "base/fail.hpp"
#include "runtime/progress_relay.hpp"

namespace ingot {
namespace {

/// Sessions have a quarter of a step's time, within these bounds, to come back for the next step.
constexpr std::chrono::microseconds kShortestGrace{1000};
constexpr std::chrono::microseconds kLongestGrace{10000};

/// An idle device waits for this part of a step's time for masks that have just turned out slow. Where steps
/// are long, most such masks then miss none.
constexpr int kMaskGraceDivisor = 16;

/// The tower runs for this long, or one stage if that is longer, before the streams get their next step.
constexpr std::chrono::milliseconds kTowerTurn{50};

/// Copies to and from the disk's threads run for as long as a step took, up to this, before the next step.
constexpr std::chrono::milliseconds kLongestDiskTurn{50};
/// While requests run, saving gets this part of the steps' time. What is left over waits for a pause.
constexpr int kSavingDivisor = 64;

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
    : disk_threads_(options.disk.folder ? std::make_unique<DiskThreads>([this] { wake_after([] {}); })
                                        : nullptr),
      scheduler_(with_disk_threads(options)),
      replies_(mutex_, [this](bool stopped) {
        if (stopped) scheduler_.retire_cancelled();
        changed_.notify_one();
      }) {
  const auto relay = std::make_shared<ProgressRelay>(monitor);
  thread_ = std::thread([this, relay, &compile, &draft] {
    std::unique_ptr<Executable> executable;
    std::unique_ptr<DraftModel> draft_model;
    const auto compile_all = [&](const Monitor& inner) {
      executable = compile(inner);
      if (draft)
        draft_model = std::make_unique<DraftModel>(with_disk_threads(draft->options), draft->compile(inner));
    };
    if (relay->run(compile_all)) run(*executable, draft_model.get());
  });
  if (const std::exception_ptr failure = relay->attend()) {
    thread_.join();
    std::rethrow_exception(failure);
  }
}

template <class Change>
void Worker::wake_after(const Change& change) {
  {
    const std::lock_guard lock(mutex_);
    change();
  }
  changed_.notify_one();
}

Worker::~Worker() {
  wake_after([&] { stopping_ = true; });
  thread_.join();
}

void Worker::check_room(int64_t requests) {
  const std::lock_guard lock(mutex_);
  scheduler_.check_room(requests);
}

void Worker::add_group(std::span<Request> requests) {
  for (Request& request : requests) {
    // A session has no text, and its caller is waiting for the step.
    if (request.session == kNoSession) request.listener = replies_.relay(std::move(request.listener));
  }
  wake_after([&] {
    for (const Request& request : requests) {
      if (request.session != kNoSession) stepping_[std::this_thread::get_id()] = request.session;
      if (request.constraint && !mask_thread_) mask_thread_.emplace([this] { wake_after([] {}); });
    }
    scheduler_.add_group(requests);
  });
}

void Worker::close(SessionId session) noexcept {
  wake_after([&] {
    scheduler_.close(session);
    std::erase_if(stepping_, [&](const auto& entry) { return entry.second == session; });
  });
}

void Worker::share(SessionId session) {
  wake_after([&] { scheduler_.share(session); });
}

ModelStats Worker::stats() const {
  const std::lock_guard lock(mutex_);
  ModelStats stats = scheduler_.stats();
  stats.total_generated_tokens -= replies_.undelivered_tokens();
  return stats;
}

void Worker::run(Executable& executable, DraftModel* draft) {
  Pipeline pipeline(executable);
  std::unique_lock lock(mutex_);
  try {
    for (;;) {
      changed_.wait(
          lock, [&] { return stopping_ || scheduler_.busy() || scheduler_.damaged() || disk_is_due(draft); });
      if (stopping_ && pipeline.empty()) return finish_saving(executable, draft, lock);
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
  scheduler_.poll_disk();
  if (pipeline.empty() && disk_threads_) run_transfers(executable, draft, lock);
  if (pipeline.empty()) encode_images(executable, lock);
  if (pipeline.empty() && draft != nullptr) ask_for_guesses(*draft, lock);
  if (mask_thread_) make_masks(/*may_wait=*/pipeline.empty(), lock);
  if (pipeline.empty()) {
    std::vector<GuessChain> chains = scheduler_.guess_chains();
    if (!chains.empty()) unlocked(lock, [&] { run_chains(chains, pipeline); });
  }
  const Clock::time_point start = Clock::now();
  // Running ahead would split sessions into two crowds that take turns, and a transfer needs the pipeline
  // empty.
  const bool awaits_transfer = disk_threads_ && scheduler_.disk()->has_transfer(may_save());
  while (!stopping_ && (stepping_.empty() && !awaits_transfer ? !pipeline.full() : pipeline.empty())) {
    const std::optional<Batch> batch = scheduler_.schedule();
    if (!batch) break;
    unlocked(lock, [&] { pipeline.submit(*batch); });
  }
  if (pipeline.empty()) {
    if (!stopping_ && !scheduler_.damaged() && scheduler_.blocked() && !disk_is_due(draft))
      changed_.wait(lock);
    return;
  }
  scheduler_.commit(unlocked(lock, [&] { return pipeline.wait(); }));
  step_time_ = Clock::now() - start;
  saving_time_ = std::min<Clock::duration>(saving_time_ + step_time_ / kSavingDivisor, kLongestDiskTurn);
  await_listeners(lock);
  if (!stepping_.empty()) await_sessions(lock);
}

SchedulerOptions Worker::with_disk_threads(SchedulerOptions options) const {
  options.disk.tasks = disk_threads_.get();
  return options;
}

bool Worker::may_save() const {
  return !scheduler_.busy() || saving_time_ > Clock::duration::zero();
}

bool Worker::disk_is_due(const DraftModel* draft) const {
  const auto is_due = [&](const DiskCache* disk) { return disk != nullptr && disk->due(may_save()); };
  return is_due(scheduler_.disk()) || (draft != nullptr && is_due(draft->disk()));
}

/// False if none is ready.
bool Worker::run_transfer(Executable& executable, DraftModel* draft, bool saves,
                          std::unique_lock<std::mutex>& lock) {
  const Transfer transfer = scheduler_.next_transfer(saves);
  if (!transfer) return draft != nullptr && unlocked(lock, [&] { return draft->transfer(saves); });
  unlocked(lock, [&] { transfer(executable); });
  return true;
}

void Worker::run_transfers(Executable& executable, DraftModel* draft, std::unique_lock<std::mutex>& lock) {
  const Clock::time_point end = Clock::now() + std::min<Clock::duration>(step_time_, kLongestDiskTurn);
  while (!stopping_ && run_transfer(executable, draft, /*saves=*/false, lock)) {
    if (Clock::now() >= end) return;
  }
  while (!stopping_ && may_save()) {
    const bool delays_steps = scheduler_.busy();
    const Clock::time_point start = Clock::now();
    if (!run_transfer(executable, draft, /*saves=*/true, lock)) return;
    if (delays_steps) saving_time_ -= Clock::now() - start;
  }
}

void Worker::finish_saving(Executable& executable, DraftModel* draft, std::unique_lock<std::mutex>& lock) {
  if (!disk_threads_) return;
  scheduler_.retire_cancelled();
  scheduler_.stop_restoring();
  if (draft != nullptr) draft->stop_restoring();
  const auto finish = [&](const DiskCache* disk, DraftModel* its_model) {
    while (disk != nullptr && disk->saving() && !scheduler_.damaged()) {
      changed_.wait(lock, [&] { return disk->due(/*saves=*/true); });
      run_transfer(executable, its_model, /*saves=*/true, lock);
    }
  };
  finish(scheduler_.disk(), nullptr);
  if (draft != nullptr) finish(draft->disk(), draft);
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

/// Where the device runs ahead, the step that these masks are for is running meanwhile.
void Worker::make_masks(bool may_wait, std::unique_lock<std::mutex>& lock) {
  std::vector<std::shared_ptr<MaskSource>> slow = scheduler_.due_masks();
  if (slow.empty()) return;
  unlocked(lock, [&] {
    int64_t spare_steps = MaskSource::kSpareSteps;
    std::erase_if(slow, [&](const auto& source) { return source->make_quickly(spare_steps); });
    for (const auto& source : slow) {
      mask_thread_->add(source);
      source->defer();
    }
  });
  if (slow.empty() || !may_wait) return;
  changed_.wait_for(lock, step_time_ / kMaskGraceDivisor,
                    [&] { return stopping_ || std::ranges::none_of(slow, &MaskSource::pending); });
  for (const auto& source : slow) source->collect();
}

void Worker::ask_for_guesses(DraftModel& draft, std::unique_lock<std::mutex>& lock) {
  std::vector<Request> requests = scheduler_.draft_requests();
  if (!requests.empty()) unlocked(lock, [&] { draft.run(std::move(requests)); });
}

/// Keeps sequences that must not pass their listeners in the next step. A reply thread that is still at an
/// earlier step's tokens is not waited for: they sit out until it has caught up.
void Worker::await_listeners(std::unique_lock<std::mutex>& lock) {
  if (replies_.busy()) return;
  changed_.wait_for(lock, kLongestGrace, [&] { return stopping_ || !scheduler_.awaits_listeners(); });
}

/// Gives the threads whose sessions were just answered a moment to ask again, so that they stay in one batch.
void Worker::await_sessions(std::unique_lock<std::mutex>& lock) {
  const auto answered = [&](const auto& entry) { return scheduler_.between_steps(entry.second); };
  changed_.wait_for(lock, std::clamp<Clock::duration>(step_time_ / 4, kShortestGrace, kLongestGrace),
                    [&] { return stopping_ || std::none_of(stepping_.begin(), stepping_.end(), answered); });
  std::erase_if(stepping_, answered);
}

}  // namespace ingot
