#include "server/openai/token_text.hpp"

#include <fmt/core.h>

#include <algorithm>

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

CharacterCounter& CharacterCounter::add(std::string_view bytes) {
  for (const char signed_byte : bytes) {
    const int byte = static_cast<unsigned char>(signed_byte);
    const bool continues = missing_ > 0 && byte >= least_ && byte <= most_;
    least_ = 0x80;
    most_ = 0xBF;
    if (continues) {
      --missing_;
      continue;
    }
    ++count_;
    missing_ = byte > 0xF4 ? 0 : int{byte >= 0xC2} + int{byte >= 0xE0} + int{byte >= 0xF0};
    // These rule out overlong forms, surrogates, and what lies past U+10FFFF.
    if (byte == 0xE0) least_ = 0xA0;
    if (byte == 0xF0) least_ = 0x90;
    if (byte == 0xED) most_ = 0x9F;
    if (byte == 0xF4) most_ = 0x8F;
  }
  return *this;
}

std::vector<size_t> offsets_in_decoded(std::span<const std::string> tokens, std::string_view text) {
  const size_t length = CharacterCounter().add(text).count();
  std::vector<size_t> offsets;
  CharacterCounter counter;
  for (std::string_view token : tokens) {
    // Decoding may drop the space that starts a text.
    if (offsets.empty() && token.starts_with(' ') && !text.starts_with(' ')) token.remove_prefix(1);
    offsets.push_back(std::min(counter.count(), length));
    counter.add(token);
  }
  return offsets;
}

std::vector<size_t> offsets_in_encoded(std::span<const std::string> tokens, std::string_view text) {
  constexpr size_t max_shrinking = 3;  // Of a text's bytes, by Unicode's composition.
  constexpr size_t max_reach = 4096;   // Keeps the time linear.
  std::vector<size_t> offsets;
  CharacterCounter counter;
  size_t reach = 0;  // How much of `text` may belong to the tokens since the last match.
  for (std::string_view token : tokens) {
    // Some tokenizers put a space before a text, and after each special token in it.
    const bool in_step = reach == 0 || counter.count() == 0;
    if (in_step && !text.starts_with(token) && token.starts_with(' ') && text.starts_with(token.substr(1)))
      token.remove_prefix(1);
    const size_t at = text.substr(0, reach + token.size()).find(token);
    if (at == std::string_view::npos) {
      offsets.push_back(counter.count());
      reach = std::min(reach + max_shrinking * token.size(), max_reach);
      continue;
    }
    offsets.push_back(counter.add(text.substr(0, at)).count());
    counter.add(token);
    text.remove_prefix(at + token.size());
    reach = 0;
  }
  return offsets;
}

}  // namespace ingot::server
