#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"

struct pcre2_real_code_8;

namespace ingot::tokenizing {

/// Something to search for. Cheap to copy. All texts must be valid UTF-8: nothing checks them here.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  /// `expression` is in Oniguruma's dialect, as in `tokenizer.json`. What PCRE2 would read differently is
  /// translated or refused.
  static Pattern regex(std::string_view expression);

  /// The matches that do not overlap, from left to right.
  std::vector<Span> find_all(std::string_view text) const;
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  Pattern(std::string_view source, std::string_view translated, bool is_literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace ingot::tokenizing
