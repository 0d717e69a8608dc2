#include "server/token_text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ingot::server {

size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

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

size_t TokenText::characters_in_reply(Token token) const {
  if (tokenizer_ == nullptr) return 0;
  const bool special = tokenizer_->decode({&token, 1}, true) != tokenizer_->decode({&token, 1}, false);
  return special ? 0 : count_characters(bytes(token));
}

size_t TokenText::pass(Token token, std::string_view& rest) const {
  std::string text = bytes(token);
  if (!rest.starts_with(text) && text.starts_with(' ')) text.erase(0, 1);  // The space that starts a text.
  if (!rest.starts_with(text)) return 0;
  rest.remove_prefix(text.size());
  return count_characters(text);
}

}  // namespace ingot::server
