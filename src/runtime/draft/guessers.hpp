// The two ways of guessing a sequence's next tokens: from its own context, and with a draft model or layer.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "runtime/request.hpp"

namespace ingot {

struct Guess {
  Token token = 0;
  double chance = 0;  // that it is right, if the guesses before it are
};

/// How often guesses of one kind have been right lately.
class HitRate {
 public:
  explicit HitRate(double prior) : hits_(prior * tries_) {}

  double value() const { return hits_ / tries_; }
  void add(bool hit) {
    hits_ = hits_ * kMemory + (hit ? 1 : 0);
    tries_ = tries_ * kMemory + 1;
  }

 private:
  static constexpr double kMemory = 0.97;  // the weight that a try has left after one more

  double tries_ = 4;  // what the prior is worth
  double hits_;
};

/// Guesses that a sequence goes on as it did after an earlier occurrence of its last tokens. It scores its
/// next guess against every token, drafted or not, so it learns when to speak up at no cost to the device.
class NgramGuesser {
 public:
  NgramGuesser();

  /// `keys` is the whole sequence: one token longer than at the last call, if there was one.
  void observe(std::span<const RowKey> keys);
  /// At most `most`, and only while the chance that all are right stays above `floor`.
  std::vector<Guess> guesses(std::span<const RowKey> keys, int most, double floor) const;

 private:
  void index(std::span<const RowKey> keys);
  void find_source(std::span<const RowKey> keys);

  std::vector<int> followers_;  // by the hash of an n-gram, the latest position that follows it; 0 for none
  int indexed_ = 0;             // positions below this are in `followers_`
  int source_ = 0;              // the position of the next guess
  int matched_ = 0;             // tokens before it that equal the sequence's last; 0 if there is no source
  std::vector<HitRate> rates_;  // by the length of the match
};

/// What guesses add to a step, in parts of the time that it takes without any.
struct GuessPrice {
  double each = 0;  // for making one and checking it
  double any = 0;   // for having any

  /// Whether some number of guesses that each have this chance yields more than it costs.
  bool pays(double chance) const;
};

/// Listens to the draft model or layer on behalf of one sequence, and learns how far to trust it. Only the
/// worker's thread calls it.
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
  bool is_due(GuessPrice price) const;
  /// Call before each request.
  void begin(GuessPrice price);
  /// Whether another guess would raise the tokens that the step yields for its time, after so many that have
  /// yet to come back. The reply is cut short where it would not.
  bool wants_more(int in_flight) const;
  /// Those that have not been scored yet.
  std::vector<Guess> guesses(int most) const;

  void on_prompt(std::vector<ScoredToken> /*scores*/) override {}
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
  GuessPrice price_;
  double yield_ = 1;      // the tokens that the guesses so far give a step, on average
  double all_right_ = 1;  // the chance of the guesses so far
  int pause_ = 0;         // tokens between requests that do not pay
  int silence_ = 0;       // tokens since the last guess was made
  bool failed_ = false;
};

}  // namespace ingot
