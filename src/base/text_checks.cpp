#include "base/text_checks.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

namespace ingot {

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t ignored = 0;
  for (size_t offset = 0; offset < text.size();) {
    const auto left = static_cast<utf8proc_ssize_t>(text.size() - offset);
    const auto length = bytes[offset] < 0x80 ? 1 : utf8proc_iterate(bytes + offset, left, &ignored);
    if (length < 0) return offset;
    offset += length;
  }
  return std::string_view::npos;
}

std::string describe_place(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto characters = std::ranges::count_if(line, [](char byte) { return (byte & 0xC0) != 0x80; });
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1, characters + 1);
}

std::string describe_invalid_utf8(std::string_view text, size_t offset) {
  return fmt::format("invalid UTF-8 at {}; save it as UTF-8", describe_place(text, offset));
}

std::string describe_invalid_json(std::string_view text, size_t offset) {
  if (const size_t invalid = find_invalid_utf8(text); invalid <= offset)
    return "invalid JSON: " + describe_invalid_utf8(text, invalid);
  return "invalid JSON at " + describe_place(text, offset);
}

}  // namespace ingot
