#pragma once

#include <string>
#include <string_view>

#include "server/served_model.hpp"

namespace ingot::server {

/// How single tokens are shown to clients.
class TokenText {
 public:
  TokenText(const ServedModel& served, bool as_ids)
      : tokenizer_(served.has_tokenizer ? &served.model.tokenizer() : nullptr),
        as_ids_(as_ids || !served.has_tokenizer) {}

  std::string bytes(Token token) const;
  /// Its text, or `bytes:\xe2\x82` if that is not whole characters, or `token_id:7` if ids were asked for.
  std::string spelling(Token token) const;
  /// How many characters begin in it, as part of a reply.
  size_t characters_in_reply(Token token) const;
  /// Moves `rest` past the token if it begins with it, which it does not for a start token that the
  /// tokenizer added. Returns how many characters that passed.
  size_t pass(Token token, std::string_view& rest) const;

 private:
  const Tokenizer* tokenizer_;
  bool as_ids_;
};

size_t count_characters(std::string_view text);

}  // namespace ingot::server
