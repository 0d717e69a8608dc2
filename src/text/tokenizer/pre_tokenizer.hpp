#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace ingot::tokenizing {

/// A text, divided into the words that BPE encodes one by one.
struct Words {
  std::string text;
  std::vector<Span> spans;    // In order, and none is empty.
  bool starts_input = false;  // Offset 0 of `text` is the start of what the caller gave.
};

using PreTokenizer = std::function<void(Words&)>;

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
