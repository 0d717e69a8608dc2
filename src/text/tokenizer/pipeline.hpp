#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/decoder.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/post_processor.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/unigram.hpp"
#include "text/tokenizer/word_piece.hpp"

namespace ingot::tokenizing {

/// Turns single words into tokens.
using WordModel = std::variant<Bpe, WordPiece, Unigram>;

/// Everything that a `tokenizer.json` says.
struct Pipeline {
  WordModel model;
  std::map<Token, AddedToken> added;
  AddedTokenMatcher raw_matcher;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_matcher;
  std::vector<PreTokenizer> pre_tokenizers;
  PostProcessor frames = PostProcessor();
  Decoder decoder;

  const Vocabulary& vocabulary() const {
    return std::visit([](const auto& kind) -> const Vocabulary& { return kind.vocabulary(); }, model);
  }
  Token unknown() const {
    return std::visit([](const auto& kind) { return kind.unknown(); }, model);
  }

  /// Empty if there is no such token.
  std::string_view spelling(Token token) const {
    const auto found = added.find(token);
    return found != added.end() ? found->second.spelling : vocabulary().spelling(token);
  }

  /// One more than the largest id.
  int size() const { return std::max(vocabulary().size(), added.empty() ? 0 : added.rbegin()->first + 1); }
};

/// Refuses by name whatever it does not implement. `name` stands for the file in errors.
Pipeline read_pipeline(std::string_view json, std::string_view name, std::span<const AddedToken> more);

}  // namespace ingot::tokenizing
