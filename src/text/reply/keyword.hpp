// The keywords of a call in Python: the `n` of `f(n=1)`.
#pragma once

#include <optional>
#include <string_view>

#include "text/reply/input.hpp"

namespace ingot {

/// Templates write any key bare, so a keyword need not be an identifier.
constexpr std::string_view kAfterKeyword = "=,()[]{}<\"'\t\r\n";

struct Keyword {
  std::string_view name;
  size_t end = 0;  ///< The offset after its `=`.
};

inline std::optional<Keyword> find_keyword(ReplyInput& input, size_t offset = 0) {
  const size_t last = input.until(kAfterKeyword, offset);
  if (last == offset || !input.at("=", last)) return std::nullopt;
  const std::string_view name = input.view(offset, last);
  return Keyword{name.substr(0, name.find_last_not_of(' ') + 1), last + 1};
}

}  // namespace ingot
