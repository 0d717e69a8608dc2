#include "runtime/masks.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/current_error.hpp"
#include "base/thread_priority.hpp"

namespace ingot {
namespace {

/// Even without credit. It is enough to look up a mask that has been made before.
constexpr int64_t kLeastSteps = 2000;
/// A row that ran ahead of a slow mask is wasted, and one slow mask is often followed by more.
constexpr int kWaryTokens = 32;
/// More than any mask may take.
constexpr int64_t kLongestSliceSteps = int64_t{1} << 30;

/// A half-made mask holds memory in proportion to its steps. So of those whose slices have grown to this,
/// only the oldest few go on, and only one of each group.
constexpr int64_t kLongSliceSteps = 2 * MaskSource::kSpareSteps;
constexpr size_t kMostLongMasks = 4;

}  // namespace

bool MaskSource::make(int64_t steps) {
  const int64_t allowed = steps;
  try {
    std::optional<TokenMask> made = constraint_->mask(steps);
    credit_steps_ = std::max(credit_steps_ - (allowed - steps), -kStepsPerToken);
    if (!made) return false;
    mask_ = std::move(*made);
  } catch (...) {
    failure_ = current_error(ErrorCode::invalid_argument);
  }
  return true;
}

bool MaskSource::make_quickly(int64_t& spare_steps) {
  const int64_t credit = std::min(credit_steps_ + kStepsPerToken, kSpareSteps);
  credit_steps_ = credit;
  const bool made = make(kLeastSteps + std::min(credit, spare_steps));
  const int64_t spent = credit - credit_steps_;
  spare_steps = std::max<int64_t>(spare_steps - spent, 0);
  slice_steps_ = kSpareSteps;
  if (!made) return false;
  state_ = State::ready;
  wary_tokens_ = std::max(wary_tokens_ - 1, 0);
  return true;
}

std::vector<TokenMask> MaskSource::make_ahead(std::span<const Token> drafts, int64_t& spare_steps) {
  if (!ready() || failure_) return {};
  const int64_t allowed = std::min(credit_steps_ + kStepsPerToken * std::ssize(drafts), spare_steps);
  int64_t steps = allowed;
  std::vector<TokenMask> masks;
  try {
    masks = constraint_->masks_after(drafts, steps);
  } catch (...) {
    failure_ = current_error(ErrorCode::invalid_argument);
  }
  const int64_t spent = allowed - steps;
  credit_steps_ =
      std::clamp(credit_steps_ + kStepsPerToken * std::ssize(masks) - spent, -kStepsPerToken, kSpareSteps);
  spare_steps = std::max<int64_t>(spare_steps - spent, 0);
  return masks;
}

void MaskSource::defer() {
  state_ = State::slow;
  wary_tokens_ = kWaryTokens;
}

bool MaskSource::make_slowly() {
  const int64_t steps = std::exchange(slice_steps_, std::min(2 * slice_steps_, kLongestSliceSteps));
  if (!closed_ && !make(steps)) return false;
  finished_ = true;
  return true;
}

void MaskSource::collect() {
  if (state_ == State::slow && finished_.exchange(false)) state_ = State::ready;
}

TokenMask MaskSource::take() {
  missed_ = !ready();
  return ready() ? mask_ : nullptr;
}

void MaskSource::accept(Token token) {
  state_ = State::due;
  mask_ = nullptr;
  constraint_->accept(token);
}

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
