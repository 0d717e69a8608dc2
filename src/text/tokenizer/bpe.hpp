#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

struct BpeOptions {
  std::optional<std::string> unknown;  // Stands for a character that has no token. If unset, it is dropped.
  bool fuse_unknown = false;           // One unknown token for a run of such characters.
  bool byte_fallback = false;          // Such a character is first tried as tokens like <0x0A>.
  bool ignore_merges = false;          // A word that is in the vocabulary is one token.
};

/// Byte-pair encoding of single words.
class Bpe {
  struct Symbol {
    Token token;  // `no_token` once merged into the symbol before it.
    int32_t previous;
    int32_t next;
  };

 public:
  /// Memory that one thread reuses from word to word.
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<uint64_t> candidates;  // A heap of rank << 32 | position: the best merge, leftmost first.
  };

  /// `merges` has the left and the right side of each merge, best first.
  Bpe(Vocabulary vocabulary, const StringList& merges, BpeOptions options);

  /// Appends the tokens of `word`, in n log n time: some tokenizers take a whole text as one word. Returns
  /// false, perhaps before it is done, if `tokens` would grow past `most`.
  bool encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens, size_t most) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }
  Token unknown() const { return unknown_; }

 private:
  struct Merge {
    Token left;
    Token right;
    Token result;

    bool joins(Token first, Token second) const { return left == first && right == second; }
  };

  void survey(std::string_view left, std::string_view right);
  size_t spell(std::string_view word, size_t most_symbols, std::vector<Symbol>& symbols) const;
  void merge(Scratch& scratch) const;
  bool has_byte_tokens(std::string_view character) const;
  void offer(int32_t position, Scratch& scratch) const;

  Vocabulary vocabulary_;
  BpeOptions options_;
  Token unknown_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<Merge> merges_;  // By rank.
  HashIndex ranks_;
  std::bitset<65536> seams_;    // Whether some merge has these two bytes on the two sides of its seam.
  size_t symbols_a_token_ = 1;  // At most.
};

}  // namespace ingot::tokenizing
