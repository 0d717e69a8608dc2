#include "text/tokenizer/pre_tokenizer.hpp"

#include <utility>

#include "text/tokenizer/byte_alphabet.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Whether two neighbouring parts stay in one word, given which of them are delimiters.
bool stay_joined(SplitBehavior behavior, bool left, bool right) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous:
      return !left && right;
    case SplitBehavior::merged_with_next:
      return left && !right;
    case SplitBehavior::contiguous:
      return left == right;
    default:
      return false;
  }
}

void split_words(Words& words, const Pattern& pattern, SplitBehavior behavior, bool invert) {
  std::vector<Span> spans;
  for (const Span& word : words.spans) {
    size_t done = word.begin;
    bool first = true;
    bool after_delimiter = false;
    const auto take_part = [&](size_t end, bool is_delimiter) {
      if (!first && stay_joined(behavior, after_delimiter, is_delimiter)) {
        spans.back().end = end;
      } else if (behavior != SplitBehavior::removed || !is_delimiter) {
        spans.push_back({done, end});
      }
      done = end;
      first = false;
      after_delimiter = is_delimiter;
    };
    for (const Span& match : pattern.find_all(word.of(words.text))) {
      if (word.begin + match.begin > done) take_part(word.begin + match.begin, invert);
      take_part(word.begin + match.end, !invert);
    }
    if (word.end > done) take_part(word.end, invert);
  }
  std::erase_if(spans, [](const Span& span) { return span.begin == span.end; });
  words.spans = std::move(spans);
}

/// Calls `rewrite(word, starts_input, text)` to append the new form of each word to `text`.
template <class Rewrite>
void rewrite_words(Words& words, Rewrite rewrite) {
  words.starts_input = words.starts_input && !words.spans.empty() && words.spans[0].begin == 0;
  std::string text;
  for (Span& span : words.spans) {
    const size_t begin = text.size();
    rewrite(span.of(words.text), words.starts_input && span.begin == 0, text);
    span = {begin, text.size()};
  }
  words.text = std::move(text);
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [=, pattern = std::move(pattern)](Words& words) { split_words(words, pattern, behavior, invert); };
}

PreTokenizer metaspace_pre_tokenizer(std::string mark, PrependScheme scheme, bool split) {
  const Pattern marks = Pattern::literal(mark);
  return [=, mark = std::move(mark)](Words& words) {
    rewrite_words(words, [&](std::string_view word, bool starts_input, std::string& text) {
      const bool prepend =
          scheme == PrependScheme::always || (scheme == PrependScheme::first && starts_input);
      if (prepend && !word.starts_with(' ') && !word.starts_with(mark)) text += mark;
      for (const char& byte : word) text += byte == ' ' ? std::string_view(mark) : std::string_view(&byte, 1);
    });
    if (split) split_words(words, marks, SplitBehavior::merged_with_next, false);
  };
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool split) {
  return [=, pattern = Pattern::regex(gpt2_words)](Words& words) {
    if (add_prefix_space) {
      rewrite_words(words, [](std::string_view word, bool /*starts_input*/, std::string& text) {
        if (!word.starts_with(' ')) text += ' ';
        text += word;
      });
    }
    if (split) split_words(words, pattern, SplitBehavior::isolated, false);
    rewrite_words(words, [](std::string_view word, bool /*starts_input*/, std::string& text) {
      for (const uint8_t byte : word) append_utf8(text, letter_of_byte[byte]);
    });
  };
}

}  // namespace ingot::tokenizing
