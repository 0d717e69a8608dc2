#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/decoder.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"

namespace ingot::tokenizing {

/// Everything that a `tokenizer.json` says.
struct Pipeline {
  Bpe bpe;
  std::map<Token, AddedToken> added;
  AddedTokenMatcher raw_matcher;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_matcher;
  std::vector<PreTokenizer> pre_tokenizers;
  std::vector<Token> prefix;  // What the post-processor puts around a text.
  std::vector<Token> suffix;
  Decoder decoder;

  /// Empty if there is no such token.
  std::string_view spelling(Token token) const {
    const auto found = added.find(token);
    return found != added.end() ? found->second.spelling : bpe.vocabulary().spelling(token);
  }

  /// One more than the largest id.
  int size() const {
    return std::max(bpe.vocabulary().size(), added.empty() ? 0 : added.rbegin()->first + 1);
  }
};

/// Refuses by name whatever it does not implement. `name` stands for the file in errors.
Pipeline read_pipeline(std::string_view json, std::string_view name, std::span<const AddedToken> more);

}  // namespace ingot::tokenizing
