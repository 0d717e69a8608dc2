#pragma once

#include <compare>
#include <vector>

namespace ingot::grammar {

constexpr char32_t kLastChar = 0x10FFFF;

struct CharRange {
  char32_t low = 0;
  char32_t high = 0;  // inclusive
  auto operator<=>(const CharRange&) const = default;
};

/// Ascending ranges that do not touch.
using CharSet = std::vector<CharRange>;

/// Of ranges in any order, which may overlap.
CharSet merge_ranges(std::vector<CharRange> ranges);
CharSet complement(const CharSet& set);
CharSet clip(const CharSet& set, char32_t low, char32_t high);
bool contains(const CharSet& set, char32_t letter);

}  // namespace ingot::grammar
