// How tokens are shown to clients, and where they begin in a text, in characters, as `text_offset` reports
// it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/completion.hpp"

namespace ingot::server {

class TokenText {
 public:
  TokenText(const ServedModel& served, bool as_ids)
      : tokenizer_(served.has_tokenizer ? &served.model.tokenizer() : nullptr),
        as_ids_(as_ids || !served.has_tokenizer) {}

  std::string bytes(Token token) const;
  /// Its text, or `bytes:\xe2\x82` if that is not whole characters, or `token_id:7` if ids were asked for.
  std::string spelling(Token token) const;
  /// Its bytes, or none for a special token, which replies leave out.
  std::string bytes_in_reply(Token token) const;

 private:
  const Tokenizer* tokenizer_;
  bool as_ids_;
};

/// Counts the characters begun in a stream of bytes as decoding does: each ill-formed part is one U+FFFD.
class CharacterCounter {
 public:
  CharacterCounter& add(std::string_view bytes);
  size_t count() const { return count_; }

 private:
  size_t count_ = 0;
  int missing_ = 0;  // Bytes that the last character lacks. The next must be from `least_` to `most_`.
  int least_ = 0;
  int most_ = 0;
};

/// For a text that was decoded from tokens with these bytes.
std::vector<size_t> offsets_in_decoded(std::span<const std::string> tokens, std::string_view text);
/// For a text that was encoded as tokens with these bytes. Those that the tokenizer added or normalized are
/// not in the text, and get the offset at which the last match ended.
std::vector<size_t> offsets_in_encoded(std::span<const std::string> tokens, std::string_view text);

}  // namespace ingot::server
