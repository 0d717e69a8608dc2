#include "text/tokenizer/vocabulary.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "text/tokenizer/limits.hpp"

namespace ingot::tokenizing {

Vocabulary::Vocabulary(StringList spellings, std::vector<Token> ids)
    : spellings_(std::move(spellings)), ids_(std::move(ids)), index_(ids_.size()) {
  for (size_t entry = 0; entry < ids_.size(); ++entry) {
    const std::string_view text = spellings_[entry];
    index_.assign(
        std::hash<std::string_view>()(text), [&](int32_t other) { return spellings_[other] == text; }, entry);
    if (ids_[entry] >= size()) entry_of_id_.resize(ids_[entry] + 1, HashIndex::absent);
    if (entry_of_id_[ids_[entry]] != HashIndex::absent) shares_ids_ = true;
    entry_of_id_[ids_[entry]] = static_cast<int32_t>(entry);
  }
}

Token Vocabulary::find(std::string_view spelling) const {
  const int32_t entry = index_.find(std::hash<std::string_view>()(spelling),
                                    [&](int32_t other) { return spellings_[other] == spelling; });
  return entry == HashIndex::absent ? no_token : ids_[entry];
}

std::string_view Vocabulary::spelling(Token token) const {
  if (token < 0 || token >= size() || entry_of_id_[token] == HashIndex::absent) return {};
  return spellings_[entry_of_id_[token]];
}

size_t longest_piece_bytes(const Vocabulary& vocabulary) {
  size_t longest = 0;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view spelling = vocabulary.spelling(token);
    if (spelling.size() > max_piece_bytes) {
      fail(ErrorCode::bad_checkpoint, "the token '{:.20}...' passes the limit of {} bytes", spelling,
           max_piece_bytes);
    }
    longest = std::max(longest, spelling.size());
  }
  return longest;
}

}  // namespace ingot::tokenizing
