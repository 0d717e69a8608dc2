// What is common to the ways of guessing a sequence's next tokens.
#pragma once

#include "ingot/token.hpp"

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

}  // namespace ingot
