#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::server {

/// Finds the name that a misspelt one was meant for. Case and punctuation do not count, so `maxTokens` is
/// `max_tokens`. Besides, a name of 4 letters may have one slip, and one of 9 two. A slip is a letter added,
/// lost, changed or swapped with the next.
class NearMisses {
 public:
  /// `name` must outlive this.
  void add(std::string_view name) { names_.emplace_back(name); }
  /// The nearest name, or empty if none is near.
  std::string_view find(std::string_view word) const;

 private:
  struct Spelling {
    explicit Spelling(std::string_view text);

    std::string_view whole;
    std::string letters;   // In lower case, without punctuation.
    uint32_t present = 0;  // A bit for each letter, to rule out most pairs at once.
  };

  std::vector<Spelling> names_;
};

}  // namespace ingot::server
