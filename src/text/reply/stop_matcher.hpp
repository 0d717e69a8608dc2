#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ingot {

/// Cuts a streamed text before the first stop string to be completed, however the text is divided.
/// Copies share their tables.
class StopMatcher {
 public:
  /// Throws if a stop string is empty or is not UTF-8.
  explicit StopMatcher(std::span<const std::string> stops);

  /// Takes the next whole characters, and returns the text that is now known to precede any stop string.
  /// Unless `may_stop`, stop strings that end in `text` are passed over.
  std::string push(std::string_view text, bool may_stop = true);
  /// Once true, `push` and `flush` return nothing more.
  bool stopped() const { return !found_.empty(); }
  /// The stop string that was completed, if any.
  const std::string& found() const { return found_; }
  /// Ends the text, and returns what was held back for a match that never came.
  std::string flush();

 private:
  /// A Knuth-Morris-Pratt search for one string.
  struct Search {
    std::string stop;
    std::vector<size_t> border;  // [n]: the longest proper prefix of the first n bytes that also ends them.

    /// How many bytes match after `byte`, if `matched` did before it.
    size_t advance(size_t matched, char byte) const;
  };

  std::shared_ptr<const std::vector<Search>> searches_;
  std::vector<size_t> matched_;  // For each search.
  std::string held_;
  std::string found_;
};

}  // namespace ingot
