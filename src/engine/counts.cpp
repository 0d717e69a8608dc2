#include "engine/counts.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace ingot {
namespace {

constexpr int64_t kTooLarge = Count::kLargest + 1;

bool is_decimal(char byte) {
  return byte >= '0' && byte <= '9';
}

bool is_latin(char byte) {
  return byte >= 'a' && byte <= 'z';
}

std::string_view leading_word(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, is_latin) - text.begin());
}

/// Takes the digits at the start of `text`, with their separators of thousands.
int64_t take_digits(std::string_view& text) {
  const auto starts_thousands = [&] {
    return text.size() > 3 && (text[0] == ',' || text[0] == '.') &&
           std::ranges::all_of(text.substr(1, 3), is_decimal);
  };
  int64_t number = 0;
  for (; !text.empty() && (is_decimal(text[0]) || starts_thousands()); text.remove_prefix(1)) {
    if (is_decimal(text[0])) number = std::min(10 * number + (text[0] - '0'), kTooLarge);
  }
  // A fraction, as in "1.5k", is rounded up.
  if (text.size() > 2 && text[0] == '.' && is_decimal(text[1]) && text[2] == 'k') {
    text.remove_prefix(2);
    ++number;
  }
  return number;
}

/// 0 if it is no number.
int value_of_word(std::string_view word) {
  constexpr auto units = std::to_array<std::string_view>(
      {"one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
       "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"});
  constexpr auto tens = std::to_array<std::string_view>(
      {"twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"});
  if (const auto* unit = std::ranges::find(units, word); unit != units.end())
    return 1 + (unit - units.begin());
  if (const auto* ten = std::ranges::find(tens, word); ten != tens.end())
    return 20 + 10 * (ten - tens.begin());
  if (word == "hundred") return 100;
  if (word == "thousand") return 1000;
  return word == "million" ? 1'000'000 : 0;
}

/// Takes the words at the start of `text` that make a number, or that go on with the number `group`.
int64_t take_words(std::string_view& text, int64_t group) {
  int64_t thousands = 0;
  for (std::string_view rest = text;; rest = text) {
    if (thousands + group > 0) {
      if (rest.starts_with(" and ")) rest.remove_prefix(4);
      if (rest.starts_with(' ') || rest.starts_with('-')) rest.remove_prefix(1);
    }
    const std::string_view word = leading_word(rest);
    const int value = word == "k" && group > 0 ? 1000 : value_of_word(word);
    if (value == 0) return std::min(thousands + group, kTooLarge);
    text = rest.substr(word.size());
    group = std::min(value < 100 ? group + value : std::max<int64_t>(group, 1) * value, kTooLarge);
    if (value >= 1000) thousands += std::exchange(group, 0);
  }
}

}  // namespace

bool Count::counts_repeats() const {
  constexpr size_t sentence_bytes = 80;
  const std::string_view sentence = before.substr(before.size() - std::min(before.size(), sentence_bytes));
  if (sentence.find("repeat") != std::string_view::npos && !is_year()) return true;
  if (before.ends_with(" x") || before.ends_with("×")) return true;

  std::string_view next = after.substr(after.starts_with(' ') ? 1 : 0);
  if (next.starts_with("more ")) next.remove_prefix(5);
  constexpr auto words =
      std::to_array<std::string_view>({"times", "x", "repeats", "repetitions", "copies", "mal", "fois",
                                       "veces", "vezes", "volte", "keer", "razy"});
  constexpr auto signs = std::to_array<std::string_view>({"×", "раз", "次", "遍", "回", "번"});
  const std::string_view word = leading_word(next);
  const bool is_size = word.size() < next.size() && is_decimal(next[word.size()]);  // "1920x1080"
  return (std::ranges::count(words, word) > 0 && !is_size) ||
         std::ranges::any_of(signs, [&](std::string_view sign) { return next.starts_with(sign); });
}

bool Count::is_year() const {
  const bool counts_things = after.size() > 1 && after[0] == ' ' && is_latin(after[1]);
  return value > 1900 && value < 2100 && value != 2000 && (!counts_things || before.ends_with("in "));
}

void for_each_count(std::string_view text, const std::function<void(const Count&)>& visit) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    const int64_t digits = is_decimal(rest[0]) ? take_digits(rest) : 0;
    const int64_t value = take_words(rest, digits);
    if (value > 0) visit({static_cast<int>(value), before, rest});
    if (before.size() + rest.size() == text.size())
      rest.remove_prefix(std::max<size_t>(leading_word(rest).size(), 1));
  }
}

}  // namespace ingot
