#pragma once

#include <limits>

#include "text/grammar/grammar.hpp"

namespace ingot::grammar {

struct NumberRange {
  double low = -std::numeric_limits<double>::infinity();  // both inclusive
  double high = std::numeric_limits<double>::infinity();
  int64_t multiple = 0;  // 1 for integers, and 0 for any number
};

/// A rule for JSON numbers that lie in the range, whether they are read exactly or as doubles. Their digits
/// are bounded: some numbers of the range have no spelling.
Node number_rule(Grammar& grammar, const NumberRange& range);

}  // namespace ingot::grammar
