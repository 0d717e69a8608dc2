#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

namespace ingot {

/// A stretch of a text, in bytes.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

/// The spans from the first that ends after `offset`. `spans` are in order, and do not overlap.
inline std::span<const Span> spans_from(std::span<const Span> spans, size_t offset) {
  return {std::partition_point(spans.begin(), spans.end(), [&](Span span) { return span.end <= offset; }),
          spans.end()};
}

inline bool covers(std::span<const Span> spans, Span part) {
  spans = spans_from(spans, part.begin);
  return !spans.empty() && spans[0].begin <= part.begin && part.end <= spans[0].end;
}

}  // namespace ingot
