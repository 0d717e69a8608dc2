#pragma once

#include <span>
#include <vector>

#include "runtime/cache/row_key.hpp"
#include "runtime/draft/guess.hpp"

namespace ingot {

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

}  // namespace ingot
