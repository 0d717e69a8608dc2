#include "cli/terminal/text.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <array>

namespace ingot::cli {
namespace {

constexpr int tab_columns = 4;

/// Takes the first character off `text`.
int32_t take_character(std::string_view& text) {
  int32_t character = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : 0xFFFD;
}

std::string encode_character(int32_t character) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(character, bytes.data())};
}

/// The sequence that selects this style and no other.
std::string select_style(Style style) {
  constexpr std::array codes = {";1", ";2", ";3", ";4", ";9", ";35", ";36"};  // By bit.
  std::string sequence = "\x1B[0";
  for (size_t bit = 0; bit < codes.size(); ++bit) {
    if ((style >> bit & 1) != 0) sequence += codes[bit];
  }
  return sequence + "m";
}

bool is_space(const Glyph& glyph) {
  return glyph.bytes == " ";
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    const bool is_layout = byte == '\n' || byte == '\t';
    if (byte == '\r' && (i + 1 == text.size() || text[i + 1] == '\n')) continue;
    if (byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80) {
      result += fmt::format("\\u{:04x}", static_cast<uint8_t>(text[++i]));
    } else if ((byte < 0x20 && !is_layout) || byte == 0x7F) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::wstring to_wide(std::string_view text) {
  std::wstring wide;
  while (!text.empty()) wide += static_cast<wchar_t>(take_character(text));
  return wide;
}

std::string to_utf8(std::wstring_view text) {
  std::string bytes;
  for (const wchar_t character : text) bytes += encode_character(character);
  return bytes;
}

void append_text(Glyphs& glyphs, std::string_view text, Style style) {
  const std::string safe = printable(text);
  int column = 0;
  for (std::string_view rest = safe; !rest.empty();) {
    const int32_t character = take_character(rest);
    int width = utf8proc_charwidth(character);
    if (character == '\n') {
      glyphs.push_back({"\n", 0, style});
      column = 0;
    } else if (character == '\t') {
      width = tab_columns - column % tab_columns;
      glyphs.insert(glyphs.end(), width, {" ", 1, style});
    } else if (width == 0 && column > 0) {
      glyphs.back().bytes += encode_character(character);
    } else {
      glyphs.push_back({encode_character(character), width, style});
    }
    column += width;
  }
}

Glyphs to_glyphs(std::string_view text, Style style) {
  Glyphs glyphs;
  append_text(glyphs, text, style);
  return glyphs;
}

int width_of(const Glyphs& glyphs) {
  int width = 0;
  for (const Glyph& glyph : glyphs) width += glyph.width;
  return width;
}

std::vector<Glyphs> wrap(const Glyphs& glyphs, int width, Break where) {
  const bool by_words = where == Break::between_words;
  std::vector<Glyphs> lines;
  for (auto start = glyphs.begin();;) {
    auto end = start;
    auto last_gap = start;
    for (int used = 0; end != glyphs.end() && end->bytes != "\n"; ++end) {
      // Scripts with wide characters have no spaces, and break anywhere.
      const bool is_gap = by_words ? is_space(*end) : end != start && is_space(end[-1]);
      if (is_gap || end->width > 1) last_gap = end;
      used += end->width;
      if (used > width && end != start) break;
    }
    const bool is_full = end != glyphs.end() && end->bytes != "\n";
    if (is_full && where != Break::anywhere && last_gap != start) end = last_gap;
    lines.emplace_back(start, end);
    while (is_full && by_words && end != glyphs.end() && is_space(*end)) ++end;
    if (end == glyphs.end()) return lines;
    start = end->bytes == "\n" ? end + 1 : end;
  }
}

Row make_row(const Glyphs& glyphs, const Screen& screen) {
  Row row{.width = width_of(glyphs)};
  Style current = 0;
  for (const Glyph& glyph : glyphs) {
    if (screen.styled && glyph.style != current) {
      current = glyph.style;
      row.bytes += select_style(current);
    }
    row.bytes += glyph.bytes;
  }
  if (current != 0) row.bytes += select_style(0);
  return row;
}

}  // namespace ingot::cli
