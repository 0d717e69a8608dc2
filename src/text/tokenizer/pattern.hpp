#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/span.hpp"
#include "text/tokenizer/limits.hpp"

struct pcre2_real_code_8;

namespace ingot::tokenizing {

/// Something to search for. All texts must be valid UTF-8: nothing checks them here.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  /// `expression` is in Oniguruma's dialect, as in `tokenizer.json`. What PCRE2 would read differently is
  /// translated or refused.
  static Pattern regex(std::string_view expression);
  /// The same for an expression of our own, whose steps need no counting.
  static Pattern linear_regex(std::string_view expression);

  /// Empty for a regular expression.
  std::string_view fixed_text() const { return literal_; }
  /// Visits the matches that do not overlap, from left to right.
  void for_each_match(std::string_view text, Allowance& allowance,
                      const std::function<void(Span)>& visit) const;
  std::string replace_all(std::string_view text, std::string_view replacement, Allowance& allowance) const;

 private:
  Pattern() = default;
  Pattern(std::string_view expression, bool counts_steps);

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> code_;  // Null for a literal.
};

}  // namespace ingot::tokenizing
