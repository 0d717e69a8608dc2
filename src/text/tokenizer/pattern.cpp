#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

constexpr uint32_t max_backtracking_mebibytes = 256;

template <class T>
std::unique_ptr<T, void (*)(T*)> own(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

void check_length(std::string_view pattern) {
  if (pattern.size() <= max_pattern_bytes) return;
  fail(ErrorCode::bad_checkpoint, "a pattern passes the limit of {} bytes", max_pattern_bytes);
}

/// Counts a search's steps, as PCRE2 calls out before each item of the pattern. PCRE2's own limit would not
/// do: it starts afresh at each place in the text, and leaves out the characters that a repeat passes over.
struct StepCounter {
  Allowance& allowance;
  size_t position = 0;

  static int count(pcre2_callout_block* block, void* counter) {
    auto& [allowance, position] = *static_cast<StepCounter*>(counter);
    const size_t passed = block->current_position - std::min(block->current_position, position);
    position = block->current_position;
    return allowance.try_spend(1 + passed) ? 0 : PCRE2_ERROR_CALLOUT;
  }
};

/// Rewrites an Oniguruma expression for PCRE2.
class Translator {
 public:
  explicit Translator(std::string_view expression) : expression_(expression), rest_(expression) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_[0] == '\\' && rest_.size() > 1) {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        atom();
      }
    }
    return result_;
  }

 private:
  [[noreturn]] void refuse(size_t length) const {
    while (length < rest_.size() && (rest_[length] & 0xC0) == 0x80) ++length;
    fail(ErrorCode::unsupported, "'{}' in the pattern '{}' is not supported", rest_.substr(0, length),
         expression_);
  }

  void replace(size_t length, std::string_view text) {
    result_ += text;
    rest_.remove_prefix(std::min(length, rest_.size()));
  }

  void copy(size_t length) { replace(length, rest_.substr(0, length)); }

  void escape() {
    const char letter = rest_[1];
    if (letter == 's') {
      // PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space.
      replace(2, in_class_ ? R"(\t-\r\x{85}\p{Z})" : R"([\t-\r\x{85}\p{Z}])");
    } else if (letter == 'S') {
      replace(2, in_class_ ? R"(\S\x{180E})" : R"([^\t-\r\x{85}\p{Z}])");
    } else if (letter == 'u' && rest_.size() >= 6) {
      replace(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
    } else if (letter == 'p' || letter == 'P') {
      // General categories, such as \p{Lu}, agree. Scripts do not.
      const size_t close = std::min(rest_.find('}'), rest_.size() - 1);
      if (close > 5) refuse(close + 1);
      copy(close + 1);
    } else if (rest_.starts_with("\\x{")) {
      copy(std::min(rest_.find('}'), rest_.size() - 1) + 1);
    } else if (std::string_view("bBhHKNQvVwW").find(letter) != std::string_view::npos) {
      refuse(2);
    } else {
      copy(2);
    }
  }

  void class_member() {
    if (rest_.starts_with('[') || rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void atom() {
    // Oniguruma's m flag is PCRE2's s, and its {n,m}+ repeats where PCRE2's is possessive.
    for (const std::string_view construct : {"(?m", "(?im", "{,", "(*"}) {
      if (rest_.starts_with(construct)) refuse(construct.size());
    }
    if (rest_.starts_with("}+")) refuse(2);
    // What a repeat reads before it falls short of its least count is not counted as steps.
    if (rest_[0] == '{' && rest_.size() > 4 && rest_.find_first_not_of("0123456789", 1) > 4) refuse(5);
    in_class_ = rest_[0] == '[';
    copy(rest_.starts_with("[^]") ? 3 : rest_.starts_with("[]") ? 2 : 1);
  }

  std::string_view expression_;
  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
};

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) return linear_regex("(?:)");
  check_length(text);
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  return {expression, /*counts_steps=*/true};
}

Pattern Pattern::linear_regex(std::string_view expression) {
  return {expression, /*counts_steps=*/false};
}

Pattern::Pattern(std::string_view expression, bool counts_steps) {
  check_length(expression);
  const std::string translated = Translator(expression).translate();
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C |
                           (counts_steps ? PCRE2_AUTO_CALLOUT : 0);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(units(translated), translated.size(), options, &error, &offset, nullptr);
  if (code == nullptr)
    fail(ErrorCode::bad_checkpoint, "the pattern '{}' is invalid: {}", expression, describe(error));
  code_ = own(code, pcre2_code_free);
  uint32_t last_reference = 0;
  pcre2_pattern_info(code, PCRE2_INFO_BACKREFMAX, &last_reference);
  if (last_reference != 0)
    fail(ErrorCode::unsupported, "the back reference in the pattern '{}' is not supported", expression);
  // Where this fails, the interpreter gives the same matches.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

void Pattern::for_each_match(std::string_view text, Allowance& allowance,
                             const std::function<void(Span)>& visit) const {
  if (text.empty()) return;
  if (!code_) {
    // Unlike string_view::find, memmem stays linear on repetitive text.
    for (size_t offset = 0; const void* match = memmem(text.data() + offset, text.size() - offset,
                                                       literal_.data(), literal_.size());) {
      const size_t begin = static_cast<const char*>(match) - text.data();
      offset = begin + literal_.size();
      visit({begin, offset});
    }
    return;
  }
  const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  StepCounter counter{allowance};
  pcre2_set_callout(context.get(), StepCounter::count, &counter);
  pcre2_set_match_limit(context.get(), UINT32_MAX);
  pcre2_set_heap_limit(context.get(), max_backtracking_mebibytes << 10);
  uint32_t options = PCRE2_NO_UTF_CHECK;
  for (size_t offset = 0, last_end = std::string_view::npos;;) {
    const int status =
        pcre2_match(code_.get(), units(text), text.size(), offset, options, data.get(), context.get());
    allowance.spend(1);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
      options |= PCRE2_NO_JIT;  // The interpreter backtracks on the heap.
      continue;
    }
    if (status == PCRE2_ERROR_HEAPLIMIT) {
      fail(ErrorCode::invalid_argument, "the tokenizer's pattern passes the limit of {} MiB for backtracking",
           max_backtracking_mebibytes);
    }
    if (status < 0)
      fail(ErrorCode::invalid_argument, "the tokenizer's pattern failed on this text: {}", describe(status));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    const Span match{bounds[0], bounds[1]};
    offset = match.end;
    if (std::exchange(last_end, match.end) != match.end) visit(match);
    if (offset == text.size()) break;
    if (match.begin == match.end) next_code_point(text, offset);
  }
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement,
                                 Allowance& allowance) const {
  std::string result;
  size_t done = 0;
  for_each_match(text, allowance, [&](Span match) {
    result += text.substr(done, match.begin - done);
    result += replacement;
    allowance.check_size(result.size());
    done = match.end;
  });
  result += text.substr(done);
  return result;
}

}  // namespace ingot::tokenizing
