#include "engine/event_queue.hpp"

#include <utility>

namespace ingot {
namespace {

const Error kWakeThrew(ErrorCode::invalid_argument, "the function given to on_ready threw");

}  // namespace

std::optional<Event> EventQueue::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_ || !events_.empty(); });
  return pop();
}

std::optional<Event> EventQueue::poll() {
  const std::lock_guard lock(mutex_);
  return pop();
}

void EventQueue::on_ready(std::function<void()> wake) {
  std::unique_lock lock(mutex_);
  wake_.swap(wake);
  notify(std::move(lock));
}

void EventQueue::abandon() {
  abandoned_ = true;
  on_ready(nullptr);
}

void EventQueue::on_progress(int done, int total) {
  push({.kind = Event::Kind::progress, .progress = {Progress::Stage::prefill, done, total}});
}

void EventQueue::on_prompt(std::vector<ScoredToken> scores) {
  push({.kind = Event::Kind::prompt, .tokens = std::move(scores)});
}

void EventQueue::on_finish(FinishReason reason, const Usage& usage) {
  push({.kind = Event::Kind::finish, .finish_reason = reason, .usage = usage});
}

void EventQueue::on_error(const Error& error) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  error_ = error;
  ended_ = true;
  notify(std::move(lock));
}

void EventQueue::push(Event event) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  events_.push_back(std::move(event));
  ended_ = events_.back().kind == Event::Kind::finish;
  notify(std::move(lock));
}

std::optional<Event> EventQueue::pop() {
  if (events_.empty()) {
    if (error_) throw Error(*error_);
    return std::nullopt;
  }
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

/// `wake_` runs under the lock, so that it cannot run once it has been replaced.
void EventQueue::notify(std::unique_lock<std::mutex> lock) {
  try {
    if (wake_) wake_();
  } catch (...) {
    if (!ended_) error_ = kWakeThrew;
    ended_ = true;
    abandoned_ = true;
  }
  lock.unlock();
  changed_.notify_one();
}

}  // namespace ingot
