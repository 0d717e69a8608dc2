#include "engine/loop_watch.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/encodings.hpp"
#include "engine/counts.hpp"
#include "text/chat/json.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// In a long message, instructions stand within so many tokens of either end.
constexpr size_t kInstructionTokens = 128;
/// Models count badly, and what was asked for may itself be two turns of the cycle.
constexpr int kLeeway = 2;

/// So many of a cycle's words are looked for in the prompt.
constexpr size_t kComparedWords = 64;

/// Of a text in lower case. Every character outside ASCII counts.
bool is_word_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || static_cast<unsigned char>(byte) >= 0x80;
}

/// How often `part` is in `text` without overlap, up to `most`. Unlike `find`, `memmem` takes linear time.
int64_t count_copies(std::string_view text, std::string_view part, int64_t most = INT64_MAX) {
  int64_t copies = 0;
  for (; copies < most && !part.empty() && part.size() <= text.size(); ++copies) {
    const void* found = memmem(text.data(), text.size(), part.data(), part.size());
    if (found == nullptr) break;
    text.remove_prefix(static_cast<const char*>(found) - text.data() + part.size());
  }
  return copies;
}

/// How often the schemas spell out a cycle. A reply may space its JSON in another way than they do.
int64_t copies_in_schemas(std::string schemas, std::string cycle) {
  const auto is_space = [](char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; };
  if (!std::ranges::all_of(cycle, is_space)) {
    std::erase_if(schemas, is_space);
    std::erase_if(cycle, is_space);
  }
  return count_copies(schemas, cycle);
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
                                 std::span<const std::span<const Token>> messages)
    : tokenizer_(tokenizer), prompt_(std::move(prompt)) {
  for_each_count(text_of(prompt_), [&](const Count& count) {
    if (count.counts_repeats()) any_repeats_ = std::max(any_repeats_, count.value);
  });
  for (const std::span<const Token> message : messages) {
    last_message_ = text_of(message.last(std::min<size_t>(message.size(), LoopWatch::kLongestCycle)));
    messages_ += last_message_;
    const size_t edge = std::min(message.size(), kInstructionTokens);
    for_each_count(text_of(message.first(edge)) + '\n' + text_of(message.last(edge)),
                   [&](const Count& count) {
                     // A larger number is taken for a name or a quantity.
                     if (count.value <= Count::kLargest && !count.is_year())
                       quoted_repeats_ = std::max(quoted_repeats_, count.value);
                   });
  }
}

void AskedRepetition::add_schema(std::string_view schema) {
  // Written anew, it has its characters as a reply would, and not as escapes.
  const jinja::Value parsed = try_json_value(schema);
  if (parsed.is_undefined()) return;  // Compiling it will say so.
  const std::string text = lower_case(std::string(write_json_value(parsed).view()));
  int64_t in_pattern = 1;
  for_each_count(text, [&](const Count& count) {
    if (count.value > Count::kLargest) return;
    if (count.before.ends_with("items\": ") || count.before.ends_with("length\": ")) {
      any_repeats_ = std::max(any_repeats_, count.value);
    } else if (count.before.ends_with('{')) {
      // The count of a group multiplies those inside it, as in "(0{100}){100}".
      in_pattern =
          std::min<int64_t>((count.before.ends_with("){") ? in_pattern : 1) * count.value, Count::kLargest);
      any_repeats_ = std::max(any_repeats_, static_cast<int>(in_pattern));
    }
  });
  schemas_ += text;
}

int64_t AskedRepetition::allowed_tokens(std::span<const Token> cycle) const {
  std::set<std::string> words;
  for (size_t i = 0; i < cycle.size() && words.size() < kComparedWords; ++i) {
    const std::string text = text_of(cycle.subspan(i, 1));
    const auto first = std::ranges::find_if(text, is_word_byte);
    if (first != text.end()) words.emplace(first, std::find_if_not(first, text.end(), is_word_byte));
  }
  // A cycle with no words, such as a row of zeros, is quoted by any text.
  const auto is_quoted_in = [&](std::string_view text) {
    return std::ranges::all_of(words,
                               [&](const std::string& word) { return count_copies(text, word, 1) > 0; });
  };
  const int64_t repeats = std::max<int64_t>({any_repeats_, is_quoted_in(messages_) ? quoted_repeats_ : 0,
                                             copies_in_schemas(schemas_, text_of(cycle))});
  // The number may be in the words of another language.
  const int64_t uncounted = !words.empty() && is_quoted_in(last_message_) ? LoopWatch::kLeastTokens : 0;
  return kLeeway * std::max({repeats * std::ssize(cycle), longest_run(prompt_, cycle.size()), uncounted});
}

std::string AskedRepetition::text_of(std::span<const Token> tokens) const {
  std::string text;
  if (tokenizer_ == nullptr) return text;
  for (const Token token : tokens) text += tokenizer_->token_bytes(token);
  return lower_case(std::move(text));
}

bool LoopWatch::add(Token token) {
  reply_.push_back(token);
  const auto length = static_cast<int>(reply_.size());
  if (length % kInterval != 0 || length - kInterval <= spared_tokens_) return false;
  for (int period = 1; period <= kLongestCycle; ++period) {
    const int least = std::max(kLeastTokens, kLeastRepeats * period);
    if (least > length) break;
    // The run is the longest end of the reply that repeats with this period.
    const auto differs = std::mismatch(reply_.rbegin() + period, reply_.rend(), reply_.rbegin()).first;
    const int64_t run = differs - reply_.rbegin();
    if (run < least) continue;
    const int64_t start = length - run;
    if (std::exchange(judged_start_, start) != start)
      allowed_tokens_ = asked_->allowed_tokens(std::span(reply_).last(period));
    return run > allowed_tokens_;
  }
  return false;
}

}  // namespace ingot
