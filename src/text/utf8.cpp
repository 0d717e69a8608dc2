#include "text/utf8.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace ingot {
namespace {

/// The length of the character at `offset`, or a negative number.
utf8proc_ssize_t measure(std::string_view text, size_t offset, utf8proc_int32_t& code_point) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset);
  if (*bytes < 0x80) {
    code_point = *bytes;
    return 1;
  }
  return utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - offset), &code_point);
}

}  // namespace

char32_t next_code_point(std::string_view text, size_t& offset) {
  utf8proc_int32_t code_point = 0;
  const auto length = measure(text, offset, code_point);
  offset += length < 0 ? 1 : length;
  return length < 0 ? U'\uFFFD' : static_cast<char32_t>(code_point);
}

size_t count_code_points(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

}  // namespace ingot
