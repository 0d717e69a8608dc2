#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

/// A token that is found in the text as a whole, before the model sees it.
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
  /// Whether a token that is spelled at this place counts. If empty, all do.
  using Filter = std::function<bool(Token token, Span span)>;
  /// `token` is `no_token` for the text between added tokens.
  using Visit = std::function<void(Token token, Span span)>;

  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  bool empty() const { return tokens_.empty(); }
  /// Visits the parts of `text` in order.
  void split(std::string_view text, const Filter& counts, const Visit& visit) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t offset, const Filter& counts) const;

  std::vector<AddedToken> tokens_;  // Sorted by spelling.
  std::bitset<256> first_bytes_;
};

}  // namespace ingot::tokenizing
