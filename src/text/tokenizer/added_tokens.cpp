#include "text/tokenizer/added_tokens.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "text/tokenizer/characters.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

/// \w of Unicode's regular expressions (UTS #18), which includes the joiners and enclosed Latin letters.
bool is_word(char32_t point) {
  const auto category = category_of(point);
  const auto within = [&](char32_t first, char32_t last) { return point >= first && point <= last; };
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || within(0x200C, 0x200D) || within(0x24B6, 0x24E9) ||
         within(0x1F130, 0x1F149) || within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
}

/// Reads the character that ends at `offset` and moves before it.
char32_t previous_code_point(std::string_view text, size_t& offset) {
  do {
    --offset;
  } while (offset > 0 && (text[offset] & 0xC0) == 0x80);
  size_t start = offset;
  return next_code_point(text, start);
}

bool touches_word(std::string_view text, Span span) {
  return (span.begin > 0 && is_word(previous_code_point(text, span.begin))) ||
         (span.end < text.size() && is_word(next_code_point(text, span.end)));
}

size_t skip_spaces_back(std::string_view text, size_t offset, size_t limit) {
  for (size_t before = offset; before > limit && is_space(previous_code_point(text, before));)
    offset = before;
  return offset;
}

size_t skip_spaces(std::string_view text, size_t offset) {
  for (size_t after = offset; after < text.size() && is_space(next_code_point(text, after));) offset = after;
  return offset;
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.spelling.empty(); });
  std::sort(tokens_.begin(), tokens_.end(),
            [](const auto& a, const auto& b) { return a.spelling < b.spelling; });
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.spelling[0]));
}

const AddedToken* AddedTokenMatcher::longest_at(std::string_view text, size_t offset,
                                                const Filter& counts) const {
  text.remove_prefix(offset);
  const AddedToken* longest = nullptr;
  // The tokens in [first, last) are longer than `depth` bytes, and agree with the text that far.
  auto first = tokens_.begin();
  auto last = tokens_.end();
  for (size_t depth = 0; depth < text.size() && first != last; ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [&](const AddedToken& token) { return static_cast<uint8_t>(token.spelling[depth]); };
    first = std::partition_point(first, last, [&](const auto& token) { return byte_of(token) < byte; });
    last = std::partition_point(first, last, [&](const auto& token) { return byte_of(token) == byte; });
    for (; first != last && first->spelling.size() == depth + 1; ++first) {
      if (!counts || counts(first->id, {offset, offset + depth + 1})) longest = &*first;
    }
  }
  return longest;
}

void AddedTokenMatcher::split(std::string_view text, const Filter& counts, const Visit& visit) const {
  size_t done = 0;
  size_t spaces_end = 0;  // Remembered, so that many tokens in one run of whitespace scan it once.
  for (size_t offset = 0; offset < text.size() && !empty();) {
    const bool may_start = first_bytes_[static_cast<uint8_t>(text[offset])];
    const AddedToken* token = may_start ? longest_at(text, offset, counts) : nullptr;
    if (token == nullptr) {
      ++offset;
      continue;
    }
    Span span{offset, offset + token->spelling.size()};
    // As in the reference, the search goes on from here even if the token is passed over or grows.
    offset = span.end;
    if (token->single_word && touches_word(text, span)) continue;
    if (token->lstrip) span.begin = std::max(done, skip_spaces_back(text, span.begin, done));
    if (token->rstrip) span.end = spaces_end = skip_spaces(text, std::max(span.end, spaces_end));
    if (done < span.begin) visit(no_token, {done, span.begin});
    if (span.begin < span.end) visit(token->id, span);
    done = span.end;
  }
  if (done < text.size()) visit(no_token, {done, text.size()});
}

}  // namespace ingot::tokenizing
