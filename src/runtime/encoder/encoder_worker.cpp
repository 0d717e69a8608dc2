#include "runtime/encoder/encoder_worker.hpp"

#include <algorithm>
#include <utility>

#include "base/current_error.hpp"
#include "base/fail.hpp"
#include "runtime/progress_relay.hpp"

namespace ingot {
namespace {

void hand_out(std::span<const TextQueue::Choice> chosen, const StepResult& results) {
  for (size_t i = 0; i < chosen.size(); ++i) {
    try {
      chosen[i].entry->request.take(chosen[i].index, results[i].logits);
    } catch (...) {
      chosen[i].entry->error = current_error();
    }
  }
}

}  // namespace

EncoderWorker::EncoderWorker(EncoderLayout layout, const Compile& compile, const Monitor& monitor)
    : layout_(std::move(layout)) {
  const auto relay = std::make_shared<ProgressRelay>(monitor);
  thread_ = std::thread([this, relay, &compile] {
    std::unique_ptr<Executable> executable;
    if (relay->run([&](const Monitor& inner) { executable = compile(inner); })) run(*executable);
  });
  if (const std::exception_ptr failure = relay->attend()) {
    thread_.join();
    std::rethrow_exception(failure);
  }
}

EncoderWorker::~EncoderWorker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void EncoderWorker::add(EncoderRequest request) {
  const std::lock_guard lock(mutex_);
  if (failure_) fail(ErrorCode::device, "the model has stopped: {}", failure_->what());
  if (queue_.size() - layout_.step_texts >= layout_.max_waiting)
    fail(ErrorCode::overloaded, "the queue is full: {} requests are waiting", layout_.max_waiting);
  queue_.add(std::move(request));
  changed_.notify_one();
}

ModelStats EncoderWorker::stats() const {
  const std::lock_guard lock(mutex_);
  const int running = std::min(queue_.size(), layout_.step_texts);
  return {.failure = failure_ ? failure_->what() : "",
          .running = running,
          .waiting = queue_.size() - running,
          .total_steps = steps_,
          .total_prompt_tokens = tokens_,
          .max_running = layout_.step_texts};
}

void EncoderWorker::run(Executable& executable) {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return stopping_ || queue_.size() > 0; });
    if (stopping_ && queue_.size() == 0) return;
    if (stopping_ || failure_) queue_.fail_all(failure_.value_or(cancelled_));
    std::list<TextQueue::Entry> ended = queue_.take_ended();
    if (ended.empty()) {
      run_step(executable, lock);
      continue;
    }
    lock.unlock();
    for (TextQueue::Entry& entry : ended) {
      if (!entry.error && entry.started < entry.request.texts.size()) entry.error = cancelled_;
      entry.request.end(entry.error);
    }
    ended.clear();
    lock.lock();
  }
}

void EncoderWorker::run_step(Executable& executable, std::unique_lock<std::mutex>& lock) {
  std::vector<TextQueue::Choice> chosen;
  try {
    chosen = queue_.choose(layout_.step_rows, layout_.step_texts);
    lock.unlock();
    const Batch batch = lay_out(chosen);
    hand_out(chosen, executable.wait(executable.submit(batch)));
    lock.lock();
    ++steps_;
    tokens_ += std::ssize(batch.tokens);
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    const Error error = current_error();
    if (error.code() != ErrorCode::out_of_memory) failure_ = error;
    if (chosen.empty()) queue_.fail_all(error);
    for (const TextQueue::Choice& choice : chosen) choice.entry->error = error;
  }
}

/// Also puts `chosen` in the order of the batch.
Batch EncoderWorker::lay_out(std::span<TextQueue::Choice> chosen) {
  std::ranges::partition(chosen, [](const auto& choice) { return choice.text().tokens.size() == 1; });
  const int64_t width = layout_.feature_width;
  Batch batch;
  for (const TextQueue::Choice& choice : chosen)
    batch.tokens.insert(batch.tokens.end(), choice.text().tokens.begin(), choice.text().tokens.end());
  step_features_.resize(batch.tokens.size() * width);
  float* features = step_features_.data();
  PageId last_page = kNullPage;
  for (const TextQueue::Choice& choice : chosen) {
    const auto slot = static_cast<int32_t>(batch.segments.size());
    const auto length = static_cast<int32_t>(choice.text().tokens.size());
    std::vector<PageId> pages;
    for (int position = 0; position < length; position += layout_.page_tokens) pages.push_back(++last_page);
    batch.segments.push_back({.slot = slot, .length = length, .pages = {std::move(pages)}});
    if (width > 0) batch.segments.back().images.push_back({.length = length, .features = features});
    for (const int32_t row : choice.text().feature_rows)
      features = std::copy_n(&layout_.features[row * width], width, features);
    // With a target, nothing is sampled.
    batch.readouts.push_back(
        {.segment = slot, .offset = layout_.reads_first_row ? 0 : length - 1, .target = 0, .logits = true});
  }
  return batch;
}

}  // namespace ingot
