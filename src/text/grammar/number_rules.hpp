#pragma once

#include <limits>

#include "text/grammar/grammar.hpp"

namespace ingot::grammar {

struct NumberRange {
  double low = -std::numeric_limits<double>::infinity();  // both inclusive
  double high = std::numeric_limits<double>::infinity();
  /// The numbers are multiples of `multiple` / 10^`scale`: 1 for integers, and 0 for any number.
  int64_t multiple = 0;
  int scale = 0;

  /// Keeps only the multiples of `step` too, which is read as the shortest decimal that gives it. False, and
  /// nothing changes, if it or the common multiple has too many digits.
  bool add_step(double step);
  bool holds(double number) const;
};

/// A rule for JSON numbers that lie in the range, whether they are read exactly or as doubles. Their digits
/// are bounded: some numbers of the range have no spelling. With `one_spelling`, none has two that differ in
/// more than padding.
Node number_rule(Grammar& grammar, const NumberRange& range, bool one_spelling);

}  // namespace ingot::grammar
