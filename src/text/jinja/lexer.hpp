#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ingot::jinja {

struct Lexeme {
  enum class Kind {
    data,
    begin_output,
    end_output,
    begin_tag,
    end_tag,
    name,
    string,
    integer,
    real,
    symbol,
    end
  };

  Kind kind = Kind::end;
  std::string text;  // for a string, with its escapes resolved
  int line = 0;
};

/// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`. The last lexeme is `end`. `line`
/// follows the work, so that it tells where an error arose.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace ingot::jinja
