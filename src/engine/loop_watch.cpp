#include "engine/loop_watch.hpp"

#include <algorithm>

#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// A larger number is taken for a name or a quantity, not for a count of repeats.
constexpr int kLargestCount = 100'000;
/// In a long message, instructions stand within so many tokens of either end.
constexpr size_t kInstructionTokens = 128;
/// Models count badly, and what was asked for may itself be two turns of the cycle.
constexpr int kLeeway = 2;

bool is_decimal(char byte) {
  return byte >= '0' && byte <= '9';
}

/// Of a text in lower case. Every character outside ASCII counts.
bool is_word_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || static_cast<unsigned char>(byte) >= 0x80;
}

/// The largest count in `text`, among the numbers for which `counts(text before it)` holds.
template <class Counts>
int largest_count(std::string_view text, const Counts& counts) {
  const auto starts_thousands = [&](size_t at) {
    const std::string_view digits = text.substr(at + 1, 3);
    return (text[at] == ',' || text[at] == '.') && digits.size() == 3 &&
           std::ranges::all_of(digits, is_decimal);
  };
  int largest = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_decimal(text[at])) continue;
    const std::string_view before = text.substr(0, at);
    int number = 0;
    for (; at < text.size() && (is_decimal(text[at]) || starts_thousands(at)); ++at) {
      if (is_decimal(text[at])) number = std::min(10 * number + (text[at] - '0'), kLargestCount + 1);
    }
    if (number <= kLargestCount && counts(before)) largest = std::max(largest, number);
  }
  return largest;
}

/// The longest stretch of `tokens` in which each equals the one `period` before it, with its first turn.
int64_t longest_run(std::span<const Token> tokens, size_t period) {
  size_t longest = 0;
  for (size_t i = period, run = 0; i < tokens.size(); ++i) {
    run = tokens[i] == tokens[i - period] ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return static_cast<int64_t>(longest + period);
}

}  // namespace

AskedRepetition::AskedRepetition(const TextTokenizer* tokenizer, std::vector<Token> prompt,
                                 std::span<const Token> message)
    : tokenizer_(tokenizer), prompt_(std::move(prompt)) {
  message_ = text_of(message.last(std::min<size_t>(message.size(), LoopWatch::kLongestCycle)));
  const size_t edge = std::min(message.size(), kInstructionTokens);
  message_count_ = largest_count(text_of(message.first(edge)) + ' ' + text_of(message.last(edge)),
                                 [](std::string_view /*before*/) { return true; });
}

void AskedRepetition::add_schema(std::string_view schema) {
  const auto is_bound = [](std::string_view before) {
    if (before.ends_with('{')) return true;  // in a pattern
    const std::string_view key = before.substr(0, before.find_last_not_of(": \t\r\n") + 1);
    return key.ends_with("Items\"") || key.ends_with("Length\"");
  };
  schema_count_ = std::max(schema_count_, largest_count(schema, is_bound));
}

int64_t AskedRepetition::allowed_tokens(std::span<const Token> cycle) const {
  bool has_words = false;
  bool is_quoted = true;  // as is a cycle with no words, such as a row of zeros
  for (const Token& token : cycle) {
    const std::string text = text_of({&token, 1});
    const auto first = std::ranges::find_if(text, is_word_byte);
    const std::string word(first, std::find_if_not(first, text.end(), is_word_byte));
    has_words |= !word.empty();
    is_quoted &= message_.find(word) != std::string::npos;
  }
  const int repeats = std::max(schema_count_, is_quoted ? message_count_ : 0);
  const int64_t in_words = is_quoted && has_words ? LoopWatch::kLeastTokens : 0;  // "a hundred times"
  return kLeeway * std::max({repeats * std::ssize(cycle), longest_run(prompt_, cycle.size()), in_words});
}

std::string AskedRepetition::text_of(std::span<const Token> tokens) const {
  std::string text;
  if (tokenizer_ == nullptr) return text;
  for (const Token token : tokens) text += tokenizer_->token_bytes(token);
  for (char& byte : text) {
    if (byte >= 'A' && byte <= 'Z') byte = static_cast<char>(byte - 'A' + 'a');
  }
  return text;
}

bool LoopWatch::add(Token token) {
  reply_.push_back(token);
  const auto length = static_cast<int>(reply_.size());
  if (length % kInterval != 0 || length - kInterval <= spared_tokens_) return false;
  for (int period = 1; period <= kLongestCycle; ++period) {
    const int least = std::max(kLeastTokens, kLeastRepeats * period);
    if (least > length) break;
    const auto differs = std::mismatch(reply_.rbegin() + period, reply_.rend(), reply_.rbegin()).first;
    const int64_t run = differs - reply_.rbegin();
    if (run >= least) return run > asked_->allowed_tokens(std::span(reply_).last(period));
  }
  return false;
}

}  // namespace ingot
