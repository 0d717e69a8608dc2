#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "runtime/request.hpp"

namespace ingot {

/// A listener that carries one request's events to the thread that reads them.
class EventQueue : public Listener {
 public:
  explicit EventQueue(CancelToken cancel) : cancel_(std::move(cancel)) {}

  /// As in `Generation`.
  std::optional<Event> next();
  std::optional<Event> poll();
  void on_ready(std::function<void()> wake);
  /// Cancels the request, for which nobody waits any longer.
  void abandon();

  bool cancelled() const override { return abandoned_ || cancel_.cancelled(); }
  void on_progress(int done, int total) override;
  void on_prompt(std::vector<ScoredToken> scores) override;
  void on_finish(FinishReason reason, const Usage& usage) override;
  void on_error(const Error& error) override;

 protected:
  void push(Event event);

 private:
  std::optional<Event> pop();
  void notify(std::unique_lock<std::mutex> lock);

  CancelToken cancel_;
  std::atomic<bool> abandoned_ = false;
  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::deque<Event> events_;
  std::optional<Error> error_;
  bool ended_ = false;
  std::function<void()> wake_;
};

}  // namespace ingot
