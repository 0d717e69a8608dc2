#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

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
    } else if (std::string_view("bBhHNQvVwW").find(letter) != std::string_view::npos) {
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
    for (const std::string_view construct : {"(?m", "(?im", "{,"}) {
      if (rest_.starts_with(construct)) refuse(construct.size());
    }
    if (rest_.starts_with("}+")) refuse(2);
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
  return {text, text, true};
}

Pattern Pattern::regex(std::string_view expression) {
  return {expression, Translator(expression).translate(), false};
}

Pattern::Pattern(std::string_view source, std::string_view translated, bool is_literal) {
  const uint32_t options = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(units(translated), translated.size(), PCRE2_UTF | options, &error, &offset, nullptr);
  if (code == nullptr)
    fail(ErrorCode::bad_checkpoint, "the pattern '{}' is invalid: {}", source, describe(error));
  code_ = own(code, pcre2_code_free);
  // Where this fails, the interpreter gives the same matches.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

std::vector<Span> Pattern::find_all(std::string_view text) const {
  std::vector<Span> matches;
  if (text.empty()) return matches;
  const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // One match may walk a long run a few times. More than that is a runaway pattern.
  pcre2_set_match_limit(context.get(),
                        static_cast<uint32_t>(std::min<size_t>(10'000'000 + 16 * text.size(), UINT32_MAX)));
  uint32_t options = PCRE2_NO_UTF_CHECK;
  for (size_t offset = 0;;) {
    const int status =
        pcre2_match(code_.get(), units(text), text.size(), offset, options, data.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
      options |= PCRE2_NO_JIT;  // The interpreter backtracks on the heap.
      continue;
    }
    if (status < 0)
      fail(ErrorCode::invalid_argument, "the tokenizer's pattern failed on this text: {}", describe(status));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    const Span match{bounds[0], bounds[1]};
    offset = match.end;
    if (matches.empty() || matches.back().end != match.end) matches.push_back(match);
    if (offset == text.size()) break;
    if (match.begin == match.end) next_code_point(text, offset);
  }
  return matches;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t done = 0;
  for (const Span& match : find_all(text)) {
    result += text.substr(done, match.begin - done);
    result += replacement;
    done = match.end;
  }
  result += text.substr(done);
  return result;
}

}  // namespace ingot::tokenizing
