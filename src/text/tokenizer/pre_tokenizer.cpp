#include "text/tokenizer/pre_tokenizer.hpp"

#include <utility>

#include "text/tokenizer/byte_alphabet.hpp"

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

void split_word(Word word, const Pattern& pattern, SplitBehavior behavior, bool invert, Allowance& allowance,
                const NextStep& next) {
  Span held;  // The latest piece, which the next part may yet join.
  const auto hand_on = [&] {
    if (held.begin < held.end) next({held.of(word.text), word.starts_input && held.begin == 0});
  };
  bool first = true;
  bool after_delimiter = false;
  const auto take_part = [&](size_t end, bool is_delimiter) {
    if (first || !stay_joined(behavior, after_delimiter, is_delimiter)) {
      hand_on();
      held.begin = behavior == SplitBehavior::removed && is_delimiter ? end : held.end;
    }
    held.end = end;
    first = false;
    after_delimiter = is_delimiter;
  };
  pattern.for_each_match(word.text, allowance, [&](Span match) {
    if (match.begin > held.end) take_part(match.begin, invert);
    take_part(match.end, !invert);
  });
  if (word.text.size() > held.end) take_part(word.text.size(), invert);
  hand_on();
}

/// Every letter of the alphabet has one byte or two.
void to_alphabet(std::string_view bytes, std::string& letters) {
  letters.clear();
  for (const uint8_t byte : bytes) {
    const char32_t letter = letter_of_byte[byte];
    if (letter >= 0x80) letters += static_cast<char>(0xC0 | letter >> 6);
    letters += static_cast<char>(letter < 0x80 ? letter : 0x80 | (letter & 0x3F));
  }
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [=, pattern = std::move(pattern)](Word word, Allowance& allowance, const NextStep& next) {
    split_word(word, pattern, behavior, invert, allowance, next);
  };
}

PreTokenizer metaspace_pre_tokenizer(std::string mark, PrependScheme scheme, bool split) {
  const Pattern spaces = Pattern::literal(" ");
  const Pattern marks = Pattern::literal(mark);
  return [=, mark = std::move(mark)](Word word, Allowance& allowance, const NextStep& next) {
    std::string text = spaces.replace_all(word.text, mark, allowance);
    const bool prepend =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && word.starts_input);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    word.text = text;
    if (!split) return next(word);
    split_word(word, marks, SplitBehavior::merged_with_next, false, allowance, next);
  };
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool split) {
  return [=, pattern = Pattern::linear_regex(gpt2_words)](Word word, Allowance& allowance,
                                                          const NextStep& next) {
    std::string spaced;
    if (add_prefix_space && !word.text.starts_with(' ')) word.text = spaced.append(" ").append(word.text);
    std::string letters;
    const auto spell = [&](Word piece) {
      to_alphabet(piece.text, letters);
      next({letters, piece.starts_input});
    };
    if (!split) return spell(word);
    split_word(word, pattern, SplitBehavior::isolated, false, allowance, std::cref(spell));
  };
}

}  // namespace ingot::tokenizing
