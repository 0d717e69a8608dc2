#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/request.hpp"

namespace ingot {

/// Calls the listeners of one model's replies, so that no step waits for their text work. The scheduler only
/// queues its calls. This thread takes all that are queued as one round, so it wakes once a step.
///
/// A listener's "stop" therefore comes late. The tokens that were sampled meanwhile are dropped and not
/// counted, and the listener hears the ending that it would have heard at once.
class ReplyThread {
 public:
  /// `mutex` guards the scheduler, and so the queue. `on_round` runs under it after each round, is told
  /// whether a listener has stopped its request, and must not throw.
  ReplyThread(std::mutex& mutex, std::function<void(bool stopped)> on_round);
  /// Makes the calls that are queued.
  ~ReplyThread();

  /// What the scheduler is given in place of `listener`.
  std::shared_ptr<Listener> relay(std::shared_ptr<Listener> listener);
  /// Under the mutex: whether a round has begun and not ended.
  bool busy() const { return busy_; }
  /// How many sampled tokens have reached no listener: they are queued, or came after a stop.
  int64_t undelivered_tokens() const { return undelivered_tokens_; }

 private:
  class Relay;
  struct Call {
    std::shared_ptr<Relay> relay;
    std::function<void()> make;
  };

  void run();

  std::atomic<int64_t> undelivered_tokens_ = 0;
  std::function<void(bool)> on_round_;
  std::mutex& mutex_;  // guards what follows
  std::condition_variable queued_;
  std::list<Call> calls_;
  bool busy_ = false;
  bool stopping_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace ingot
