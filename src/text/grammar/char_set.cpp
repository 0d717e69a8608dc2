#include "text/grammar/char_set.hpp"

#include <algorithm>

namespace ingot::grammar {

CharSet merge_ranges(std::vector<CharRange> ranges) {
  std::sort(ranges.begin(), ranges.end());
  CharSet set;
  for (const CharRange& range : ranges) {
    if (!set.empty() && range.low <= set.back().high + 1) {
      set.back().high = std::max(set.back().high, range.high);
    } else {
      set.push_back(range);
    }
  }
  return set;
}

CharSet complement(const CharSet& set) {
  CharSet rest;
  char32_t next = 0;
  for (const CharRange& range : set) {
    if (range.low > next) rest.push_back({next, range.low - 1});
    next = range.high + 1;
  }
  if (next <= kLastChar) rest.push_back({next, kLastChar});
  return rest;
}

CharSet clip(const CharSet& set, char32_t low, char32_t high) {
  CharSet inside;
  for (const CharRange& range : set) {
    if (range.high < low || range.low > high) continue;
    inside.push_back({std::max(range.low, low), std::min(range.high, high)});
  }
  return inside;
}

bool contains(const CharSet& set, char32_t letter) {
  const auto found = std::partition_point(set.begin(), set.end(),
                                          [&](const CharRange& range) { return range.high < letter; });
  return found != set.end() && found->low <= letter;
}

}  // namespace ingot::grammar
