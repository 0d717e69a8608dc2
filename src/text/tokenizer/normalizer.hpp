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

std::string normalize(const std::vector<Normalizer>& steps, std::string_view text, Allowance& allowance);

}  // namespace ingot::tokenizing
