// Reads the regular expressions of JSON Schema, which are ECMAScript's.
#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/char_set.hpp"
#include "text/grammar/limits.hpp"

namespace ingot::grammar {

/// Validators disagree on what `\d`, `\w`, `\s` and `.` match outside ASCII. A narrow reading takes the
/// characters that all of them match, and a wide one those that any does.
enum class Reading { narrow, wide };

constexpr Reading opposite(Reading reading) {
  return reading == Reading::narrow ? Reading::wide : Reading::narrow;
}

struct Expression {
  enum class Kind { chars, sequence, choice, repeat, start, end, lookahead, negative_lookahead };

  Kind kind = Kind::sequence;
  CharSet chars;
  std::vector<Expression> parts;
  int min = 0;  // of a repeat
  int max = 0;
};

/// Gives a choice of sequences. Throws for bad syntax, and for what no automaton can do.
Expression parse_pattern(std::string_view pattern, Reading reading, Work& work);

}  // namespace ingot::grammar
