#pragma once

#include <string>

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
  /// Its bytes, or none for a special token, which replies leave out.
  std::string bytes_in_reply(Token token) const;

 private:
  const Tokenizer* tokenizer_;
  bool as_ids_;
};

}  // namespace ingot::server
