#include "text/tokenizer/decoder.hpp"

#include <charconv>

#include "text/tokenizer/byte_alphabet.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

/// A spelling with a character outside the alphabet, as an added token may have, stands for itself.
std::string from_alphabet(const std::string& spelling) {
  std::string bytes;
  for (size_t offset = 0; offset < spelling.size();) {
    const char32_t letter = next_code_point(spelling, offset);
    if (letter >= byte_of_letter.size() || byte_of_letter[letter] < 0) return spelling;
    bytes += static_cast<char>(byte_of_letter[letter]);
  }
  return bytes;
}

std::string from_fallback(const std::string& spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return spelling;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return spelling;
  return {static_cast<char>(byte)};
}

}  // namespace

std::string Decoder::to_bytes(std::string_view spelling, bool first) const {
  Allowance allowance(spelling.size(), /*spare_steps=*/0);
  std::string text = normalize(first ? first_rewrites : rewrites, spelling, allowance);
  if (bytes == Bytes::alphabet) return from_alphabet(text);
  if (bytes == Bytes::fallback) return from_fallback(text);
  return text;
}

}  // namespace ingot::tokenizing
