#pragma once

#include <deque>
#include <vector>

#include "runtime/draft/guess.hpp"
#include "runtime/request.hpp"

namespace ingot {

/// Listens to the draft model on behalf of one sequence, and learns how far to trust it. Only the worker's
/// thread calls it. A `price` is the chance that a guess must have to be worth making and checking.
class ModelGuesser : public Listener {
 public:
  /// The most guesses of one request.
  static constexpr int kMostGuesses = 8;

  ModelGuesser();

  /// Scores the next guess, if there is one, against the sequence's next token.
  void observe(Token token);
  /// Of an average guess.
  double chance() const { return overall_.value(); }
  /// Whether to ask the model now: if that pays, and ever more seldom to see whether it has begun to.
  bool is_due(double price) const;
  /// Call before each request. The reply is cut short where another guess would not be worth `price`.
  void begin(double price);
  /// Those that have not been scored yet.
  std::vector<Guess> guesses(int most) const;

  bool on_token(ReadoutResult result) override;
  void on_finish(FinishReason /*reason*/, const Usage& /*usage*/) override {}
  void on_error(const Error& /*error*/) override { failed_ = true; }

 private:
  struct Pending {
    Token token;
    size_t confidence;  // indexes `rates_`
  };

  std::deque<Pending> pending_;
  std::vector<HitRate> rates_;  // by the probability that the draft model gave its guess
  HitRate overall_;
  double price_ = 0;
  double all_right_ = 1;  // the chance of the guesses so far
  int pause_ = 0;         // tokens between requests that do not pay
  int silence_ = 0;       // tokens since the last guess was made
  bool failed_ = false;
};

}  // namespace ingot
