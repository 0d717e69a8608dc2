#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

/// A token that is found in the text as a whole, before BPE sees it.
struct AddedToken {
  Token id = no_token;
  std::string content;   // As the file spells it.
  std::string spelling;  // What is searched for and decoded: the content, normalized if `normalized`.
  bool special = false;
  bool normalized = false;   // Searched for after the text is normalized, not before.
  bool single_word = false;  // Not found next to a letter or digit.
  bool lstrip = false;       // Swallows the whitespace before it.
  bool rstrip = false;       // Swallows the whitespace after it.
};

/// Finds added tokens: the leftmost, and of those the longest.
class AddedTokenMatcher {
 public:
  struct Part {
    Span span;
    Token token = no_token;  // `no_token` for the text between added tokens.
  };

  /// Whether a token that is spelled at this place counts. If empty, all do.
  using Filter = std::function<bool(Token token, Span span)>;

  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  std::vector<Part> split(std::string_view text, const Filter& counts = {}) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t offset, const Filter& counts) const;

  std::vector<AddedToken> tokens_;  // Sorted by spelling.
  std::bitset<256> first_bytes_;
};

}  // namespace ingot::tokenizing
