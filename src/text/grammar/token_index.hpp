// A vocabulary, arranged for finding the tokens that a grammar allows.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"

namespace ingot::grammar {

/// Bit `token % 32` of word `token / 32`.
using TokenBits = std::vector<uint32_t>;

inline void set_bit(TokenBits& bits, Token token) {
  bits[token / 32] |= uint32_t{1} << (token % 32);
}

inline bool has_bit(const TokenBits& bits, Token token) {
  return (bits[token / 32] >> (token % 32) & 1) != 0;
}

/// A trie is a list of these, each before its children.
struct TrieNode {
  uint32_t byte : 8;
  uint32_t depth : 24;  // the bytes before this one
  int32_t after;        // the first node that is not below this one
  Token token;          // that ends here, or -1
};
using Trie = std::vector<TrieNode>;

struct ByteRange {
  int low = 0;
  int high = 0;
};

/// Characters outside ASCII, by their first two bytes and how many more they have.
struct WideCharacters {
  ByteRange first;
  ByteRange second;
  int further = 0;
};

/// Table 3-7 of the Unicode standard, less the blocks with spaces and line breaks: `.` and `\S` match the
/// rest.
constexpr WideCharacters kWideAlphabet[] = {
    {{0xC2, 0xC2}, {0xA1, 0xBF}, 0}, {{0xC3, 0xDF}, {0x80, 0xBF}, 0}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 1},
    {{0xE1, 0xE1}, {0x9B, 0xBF}, 1}, {{0xE2, 0xE2}, {0x82, 0xBF}, 1}, {{0xE3, 0xE3}, {0x81, 0xBF}, 1},
    {{0xE4, 0xEC}, {0x80, 0xBF}, 1}, {{0xED, 0xED}, {0x80, 0x9F}, 1}, {{0xEF, 0xEF}, {0x80, 0xBA}, 1},
    {{0xEF, 0xEF}, {0xBC, 0xBF}, 1}, {{0xF0, 0xF0}, {0x90, 0xBF}, 2},
};

/// Tokens made of whole characters from one alphabet. Where a grammar takes any text of the alphabet, as it
/// does in a string, they are allowed together and their trie is not walked.
struct Slice {
  static constexpr int kLongest = 32;  // characters in a token

  std::string ascii;
  bool has_wide = false;  // `kWideAlphabet`
  Trie trie;
  std::vector<TokenBits> up_to;  // [kLongest + 1]: those of at most so many characters
};

class TokenIndex {
 public:
  /// `texts` has the bytes of each token of the model, or nothing for one that is not text.
  TokenIndex(std::vector<std::string> texts, std::span<const Token> end_tokens);

  std::string_view text(Token token) const { return texts_[token]; }
  const std::vector<Token>& end_tokens() const { return end_tokens_; }
  TokenBits no_tokens() const { return TokenBits((texts_.size() + 31) / 32); }
  /// A token is in the first that can hold it. The last one's alphabet holds all the others.
  const std::vector<Slice>& slices() const { return slices_; }
  /// The tokens that are in no slice.
  const Trie& rest() const { return rest_; }
  size_t longest_text() const { return longest_text_; }

 private:
  Trie make_trie(const std::vector<Token>& tokens) const;

  std::vector<std::string> texts_;
  std::vector<Token> end_tokens_;
  std::vector<Slice> slices_;
  Trie rest_;
  size_t longest_text_ = 0;
};

}  // namespace ingot::grammar
