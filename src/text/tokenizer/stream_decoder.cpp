#include "text/tokenizer/stream_decoder.hpp"

#include <algorithm>
#include <utility>

#include "text/tokenizer/pipeline.hpp"

namespace ingot {
namespace {

struct Prefix {
  size_t length;  // Of the longest start of a character, which may be a whole one.
  size_t needed;  // For the whole character.
};

/// Follows table 3-7 of the Unicode standard. A byte that starts no character has length 0.
Prefix measure_character(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1};
  Prefix prefix{1, 2};
  if (lead >= 0xE0) prefix.needed = lead < 0xF0 ? 3 : 4;
  // Narrower ranges for the second byte rule out overlong forms, surrogates and what lies past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  for (const uint8_t byte : bytes.substr(1, prefix.needed - 1)) {
    if (byte < low || byte > high) break;
    ++prefix.length;
    low = 0x80;
    high = 0xBF;
  }
  return prefix;
}

}  // namespace

StreamDecoder::StreamDecoder(const TextTokenizer& tokenizer, bool skip_special, std::span<const Token> prompt)
    : tokenizer_(&tokenizer), skip_special_(skip_special) {
  first_token_ = std::all_of(prompt.begin(), prompt.end(), [&](Token token) { return skips(token); });
  if (first_token_) strippable_ = tokenizer.pipeline_->decoder.strip_count;
}

bool StreamDecoder::skips(Token token) const {
  return tokenizer_->pipeline_->spelling(token).empty() || (skip_special_ && tokenizer_->is_special(token));
}

std::string StreamDecoder::push(Token token) {
  if (skips(token)) return {};
  const tokenizing::Pipeline& pipeline = *tokenizer_->pipeline_;
  pending_ += pipeline.decoder.to_bytes(pipeline.spelling(token), std::exchange(first_token_, false));
  return take_characters(false);
}

std::string StreamDecoder::flush() {
  return take_characters(true);
}

std::string StreamDecoder::take_characters(bool at_end) {
  const tokenizing::Decoder& decoder = tokenizer_->pipeline_->decoder;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const auto [length, needed] = measure_character(rest);
    const bool whole = length == needed;
    if (!whole && length == rest.size() && !at_end) break;
    const std::string_view character = whole ? rest.substr(0, length) : "\xEF\xBF\xBD";
    if (strippable_ > 0 && character == decoder.strip) {
      --strippable_;
    } else {
      strippable_ = 0;
      text += character;
    }
    // Byte fallback writes U+FFFD for each byte of a broken character, and the others write one for all. The
    // reference also blanks the whole characters in the same run of byte tokens, which no stream could do.
    const bool by_byte = !whole && (length == 0 || decoder.bytes == tokenizing::Decoder::Bytes::fallback);
    rest.remove_prefix(by_byte ? 1 : length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

}  // namespace ingot
