#include "text/tokenizer/vocabulary.hpp"

#include <functional>
#include <utility>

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

}  // namespace ingot::tokenizing
