#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

/// BERT's encoding of single words: the longest piece first. A word that pieces cannot spell is unknown.
class WordPiece {
 public:
  /// `prefix` starts every piece but a word's first. A word of over `most_characters` is unknown.
  WordPiece(Vocabulary vocabulary, std::string_view unknown, std::string prefix, size_t most_characters);

  /// Appends the tokens of `word`.
  void encode(std::string_view word, std::vector<Token>& tokens) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }
  Token unknown() const { return unknown_; }

 private:
  bool spell(std::string_view word, std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  Token unknown_;
  std::string prefix_;
  size_t most_characters_;
  size_t longest_bytes_;  // Of a piece.
};

}  // namespace ingot::tokenizing
