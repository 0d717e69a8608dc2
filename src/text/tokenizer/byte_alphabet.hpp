// GPT-2's alphabet, in which byte-level vocabularies are spelled: a byte that is a visible Latin-1 character
// stands for itself, and the others take the characters from U+0100 on, in order.
#pragma once

#include <array>
#include <cstdint>

namespace ingot::tokenizing {

inline constexpr auto letter_of_byte = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < letters.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = visible ? byte : spare++;
  }
  return letters;
}();

/// -1 for a character outside the alphabet.
inline constexpr auto byte_of_letter = [] {
  std::array<int16_t, letter_of_byte[0xAD] + 1> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[letter_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace ingot::tokenizing
