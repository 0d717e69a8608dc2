#include "runtime/reply_thread.hpp"

#include "base/current_error.hpp"

namespace ingot {

/// The scheduler calls its `Listener` side under the mutex. The queued calls run outside it.
class ReplyThread::Relay : public Listener, public std::enable_shared_from_this<Relay> {
 public:
  Relay(ReplyThread& thread, std::shared_ptr<Listener> listener)
      : thread_(thread), listener_(std::move(listener)), ending_{{nullptr, [this] { deliver_ending(); }}} {}

  bool cancelled() const override { return stopped_ || listener_->cancelled(); }
  int unread_tokens() const override { return queued_tokens_ - read_tokens_; }
  void on_start(const Usage& usage) override { usage_ = usage; }
  void on_progress(int done, int total) override {
    queue([=, this] { listener_->on_progress(done, total); });
  }
  void on_prompt(std::vector<ScoredToken> scores) override {
    queue([this, scores = std::move(scores)]() mutable { listener_->on_prompt(std::move(scores)); });
  }
  bool on_token(ReadoutResult result) override {
    queue([this, result = std::move(result)]() mutable { deliver_token(std::move(result)); });
    ++queued_tokens_;
    ++thread_.undelivered_tokens_;
    return true;
  }
  void on_finish(FinishReason reason, const Usage& usage) override {
    reason_ = reason;
    usage_ = usage;
    queue_ending();
  }
  void on_error(const Error& error) override {
    error_ = error;
    queue_ending();
  }

  /// Makes one of its queued calls. A listener that throws hears of that, and then no more.
  void make(const Call& call) {
    try {
      if (!failed_) call.make();
    } catch (...) {
      failed_ = true;
      stopped_ = true;
      listener_->on_error(current_error());
    }
  }
  /// Under the mutex, so that nothing changes while a step is planned. Returns whether the reply has stopped.
  bool end_round() {
    read_tokens_ = delivered_tokens_;
    return stopped_;
  }

 private:
  void queue(std::function<void()> call) {
    thread_.calls_.push_back({shared_from_this(), std::move(call)});
    if (thread_.calls_.size() == 1) thread_.queued_.notify_one();
  }
  void queue_ending() {
    ending_.front().relay = shared_from_this();
    thread_.calls_.splice(thread_.calls_.end(), ending_);
    if (thread_.calls_.size() == 1) thread_.queued_.notify_one();
  }

  void deliver_token(ReadoutResult result) {
    if (stopped_) return;
    ++delivered_tokens_;
    --thread_.undelivered_tokens_;
    stopped_ = !listener_->on_token(std::move(result));
  }
  /// Whatever befell the sequence after its reply had stopped is no part of that reply.
  void deliver_ending() {
    if (error_ && !stopped_) return listener_->on_error(*error_);
    usage_.generated_tokens = delivered_tokens_;
    listener_->on_finish(stopped_ ? FinishReason::stop : reason_, usage_);
  }

  ReplyThread& thread_;
  const std::shared_ptr<Listener> listener_;
  std::atomic<bool> stopped_ = false;
  // The scheduler's, until the ending is queued.
  std::list<Call> ending_;  // made beforehand, since a request must end even if no memory is left
  FinishReason reason_ = FinishReason::stop;
  Usage usage_;
  std::optional<Error> error_;
  int queued_tokens_ = 0;
  int read_tokens_ = 0;  // delivered in rounds that have ended
  // The reply thread's.
  int delivered_tokens_ = 0;
  bool failed_ = false;
};

ReplyThread::ReplyThread(std::mutex& mutex, std::function<void(bool)> on_round)
    : on_round_(std::move(on_round)), mutex_(mutex) {}

ReplyThread::~ReplyThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queued_.notify_one();
  thread_.join();
}

std::shared_ptr<Listener> ReplyThread::relay(std::shared_ptr<Listener> listener) {
  return std::make_shared<Relay>(*this, std::move(listener));
}

void ReplyThread::run() {
  for (;;) {
    std::list<Call> round;  // It may hold the last reference to a listener, so it outlives the lock.
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [&] { return stopping_ || !calls_.empty(); });
    if (calls_.empty()) return;
    round.swap(calls_);
    busy_ = true;
    lock.unlock();
    for (const Call& call : round) call.relay->make(call);
    lock.lock();
    busy_ = false;
    bool stopped = false;
    for (const Call& call : round) stopped |= call.relay->end_round();
    on_round_(stopped);
  }
}

}  // namespace ingot
