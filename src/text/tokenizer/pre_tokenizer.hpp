#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/tokenizer/pattern.hpp"

namespace ingot::tokenizing {

/// A piece of a text, on its way to the model. It is never empty.
struct Word {
  std::string_view text;
  bool starts_input = false;  // It is the start of what the caller gave.
};

using NextStep = std::function<void(Word)>;
/// Divides or rewrites a word, and hands on each result at once, so that no list of words is ever kept.
using PreTokenizer = std::function<void(Word, Allowance&, const NextStep&)>;

/// What becomes of the delimiters.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };
/// Which words get a leading space mark.
enum class PrependScheme { always, first, never };

/// The delimiters are the matches of `pattern`, or with `invert` the text between them.
PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);
/// Writes spaces as `mark`, and with `split` starts a word at each.
PreTokenizer metaspace_pre_tokenizer(std::string mark, PrependScheme scheme, bool split);
/// Writes bytes in GPT-2's alphabet, and with `split` divides words as GPT-2 does.
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool split);

}  // namespace ingot::tokenizing
