#include "server/openai/token_text.hpp"

#include <fmt/core.h>

namespace ingot::server {

std::string TokenText::bytes(Token token) const {
  return tokenizer_ == nullptr ? "" : tokenizer_->token_bytes(token);
}

std::string TokenText::spelling(Token token) const {
  std::string text = as_ids_ ? "" : bytes(token);
  if (text.empty()) return fmt::format("token_id:{}", token);
  // Decoding replaces what is not UTF-8, and may drop a leading space.
  const std::string decoded = tokenizer_->decode({&token, 1});
  if (text.ends_with(decoded)) return text;
  std::string escaped = "bytes:";
  for (const char byte : text) escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return escaped;
}

std::string TokenText::bytes_in_reply(Token token) const {
  if (tokenizer_ == nullptr) return "";
  const bool special = tokenizer_->decode({&token, 1}, true) != tokenizer_->decode({&token, 1}, false);
  return special ? "" : bytes(token);
}

}  // namespace ingot::server
