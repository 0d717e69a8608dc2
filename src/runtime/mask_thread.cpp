#include "runtime/mask_thread.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/thread_priority.hpp"

namespace ingot {
namespace {

/// A half-made mask holds memory in proportion to its steps. So of those whose slices have grown to this,
/// only the oldest few go on, and only one of each group.
constexpr int64_t kLongSliceSteps = 2 * MaskSource::kSpareSteps;
constexpr size_t kMostLongMasks = 4;

}  // namespace

MaskThread::MaskThread(std::function<void()> on_slice)
    : on_slice_(std::move(on_slice)), thread_([this] { run(); }) {}

MaskThread::~MaskThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void MaskThread::add(std::shared_ptr<MaskSource> source) {
  {
    const std::lock_guard lock(mutex_);
    const int64_t due_steps = given_steps_ + source->slice_steps();
    jobs_.push_back({std::move(source), due_steps});
  }
  changed_.notify_one();
}

std::list<MaskThread::Job>::iterator MaskThread::next_job() {
  std::array<uint64_t, kMostLongMasks> groups{};  // of the long masks that may go on
  size_t count = 0;
  auto next = jobs_.begin();
  for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
    if (job->source->slice_steps() >= kLongSliceSteps) {
      const uint64_t group = job->source->group;
      if (count == groups.size() || std::ranges::count(std::span(groups).first(count), group) > 0) continue;
      groups[count++] = group;
    }
    if (job->due_steps < next->due_steps) next = job;
  }
  return next;
}

void MaskThread::run() {
  lower_thread_priority();
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const auto job = next_job();
    const std::shared_ptr<MaskSource> source = job->source;  // The last copy goes outside the lock.
    given_steps_ += source->slice_steps();
    lock.unlock();
    const bool is_done = source->make_slowly();
    lock.lock();
    if (is_done) {
      jobs_.erase(job);
    } else {
      job->due_steps = given_steps_ + source->slice_steps();
    }
    lock.unlock();
    on_slice_();
  }
}

}  // namespace ingot
