#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace ingot::tokenizing {

using Normalizer = std::function<std::string(std::string_view, Allowance&)>;

/// NFD; `compose` makes it NFC, and `compatibility` NFKD or NFKC.
Normalizer unicode_normalizer(bool compose, bool compatibility);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);
/// Drops whitespace from the ends of a text.
Normalizer strip_normalizer(bool left, bool right);

/// BERT's steps, in the order in which they run.
struct BertSteps {
  bool cleans = false;  // Drops control characters, and makes all whitespace a space.
  bool spaces_ideographs = false;
  bool strips_accents = false;
  bool lowercases = false;
};
Normalizer bert_normalizer(BertSteps steps);

std::string normalize(const std::vector<Normalizer>& steps, std::string_view text, Allowance& allowance);

}  // namespace ingot::tokenizing
