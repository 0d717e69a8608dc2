// When, and on which thread, the masks of constrained replies are made.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "runtime/request.hpp"

namespace ingot {

/// The masks of one constrained sequence, one at a time.
///
///     due --make_quickly--> ready --accept--> due
///     due --defer--> slow --make_slowly, collect--> ready
///
/// Every stream waits while a mask is made quickly, so a sequence has only a small credit of steps for that,
/// which grows with each token. A mask that needs more is slow: another thread finishes it, and the sequence
/// sits out the steps until then. All calls but those that say otherwise come on the worker's thread.
class MaskSource {
 public:
  /// What the masks of one step may spend together, and the most credit that a sequence has: under 10 ms.
  static constexpr int64_t kSpareSteps = 400'000;
  /// The credit that a token earns. With 151,000 tokens, the masks of bounded strings and of usual patterns
  /// take up to 12,000 steps on average, and 100,000 at times.
  static constexpr int64_t kStepsPerToken = 16'000;

  explicit MaskSource(std::shared_ptr<Constraint> constraint) : constraint_(std::move(constraint)) {}

  bool due() const { return state_ == State::due; }
  bool ready() const { return state_ == State::ready; }
  /// Whether it is slow, and the other thread has yet to finish it.
  bool pending() const { return state_ == State::slow && !finished_; }
  /// Whether a row may start before the token that it follows is known, which bets on a quick mask.
  bool may_run_ahead() const { return ready() && wary_tokens_ == 0; }

  /// Draws on `spare_steps`, which start each step at `kSpareSteps`. False if the mask is still due.
  bool make_quickly(int64_t& spare_steps);
  /// Notes that another thread has been given the mask.
  void defer();
  /// On that thread: works for a slice, which is twice as long each time. True once the mask is made, or is
  /// no longer wanted.
  bool make_slowly();
  /// On that thread: the length of the next slice.
  int64_t slice_steps() const { return slice_steps_; }
  /// Makes a slow mask ready if it is finished. So nothing changes while a step is being planned.
  void collect();

  /// The masks for the rows of the first `drafts`: as many as are allowed, and quick to make. Draws on
  /// `spare_steps` too.
  std::vector<TokenMask> make_ahead(std::span<const Token> drafts, int64_t& spare_steps);

  /// For the device. Null if the mask is not ready, which `missed` then tells.
  TokenMask take();
  /// Whether the last token was sampled without its mask, and must be dropped. It says so once.
  bool missed() { return std::exchange(missed_, false); }
  void accept(Token token);
  /// What the constraint threw instead of making the mask that is ready.
  std::optional<Error> failure() const { return ready() ? failure_ : std::nullopt; }
  /// On any thread: no more masks are wanted.
  void close() { closed_ = true; }

  uint64_t group = 0;  // the same for the sequences that were asked for together

 private:
  enum class State { due, slow, ready };

  bool make(int64_t steps);

  std::shared_ptr<Constraint> constraint_;
  TokenMask mask_;
  std::optional<Error> failure_;
  int64_t slice_steps_ = 0;
  int64_t credit_steps_ = kSpareSteps;  // Slow masks are paid from it too, as far as one token's debt.
  std::atomic<bool> finished_ = false;  // hands the members above back from the other thread
  std::atomic<bool> closed_ = false;
  State state_ = State::due;
  int wary_tokens_ = 0;  // the quick masks to come before it runs ahead again
  bool missed_ = false;
};

/// Finishes slow masks, at a lower priority than the steps have. It works in slices. A slice is due once as
/// many steps as it has itself have been given out, so short ones go first and none waits for ever.
class MaskThread {
 public:
  /// `on_slice` runs on the thread after each slice, and must not throw.
  explicit MaskThread(std::function<void()> on_slice);
  /// Waits for the slice that has begun.
  ~MaskThread();

  void add(std::shared_ptr<MaskSource> source);

 private:
  struct Job {
    std::shared_ptr<MaskSource> source;
    int64_t due_steps = 0;  // by `given_steps_`
  };

  std::list<Job>::iterator next_job();
  void run();

  std::function<void()> on_slice_;
  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::list<Job> jobs_;      // oldest first
  int64_t given_steps_ = 0;  // of all slices so far
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ingot
