#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

/// SentencePiece's encoding of single words: the pieces whose scores have the largest sum.
class Unigram {
 public:
  /// `scores` are by id. One `unknown` token stands for each run of characters that have no piece.
  Unigram(Vocabulary vocabulary, std::vector<double> scores, Token unknown);

  /// Appends the tokens of `word`.
  void encode(std::string_view word, std::vector<Token>& tokens) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }
  Token unknown() const { return unknown_; }

 private:
  /// Calls `visit(token, bytes)` for each piece that `text` starts with, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const;

  Vocabulary vocabulary_;
  std::vector<double> scores_;
  Token unknown_;
  double unknown_score_;
  std::vector<Token> sorted_;  // By spelling, so the pieces with a common start are a run.
};

}  // namespace ingot::tokenizing
