// Finds the numbers in a request's text, and tells which of them may count repetitions.
#pragma once

#include <functional>
#include <string_view>

namespace ingot {

/// A number, and the text on either side of it.
struct Count {
  /// A larger number reads as one more than this.
  static constexpr int kLargest = 100'000;

  int value = 0;
  std::string_view before;
  std::string_view after;

  /// As in "1500 times", "x1500" or "repeat it, 1500 in all".
  bool counts_repeats() const;
  /// As in "in 2024" or "26 July 2024.", but not "2024 zeros".
  bool is_year() const;
};

/// Visits "3000", "3,000", "3k" and, in English and lower case, "three thousand".
void for_each_count(std::string_view text, const std::function<void(const Count&)>& visit);

}  // namespace ingot
