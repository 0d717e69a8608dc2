// Text as a terminal shows it: characters with a width and a style, laid out in rows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cli {

/// Spells out the control characters, tabs and line ends aside, so that a text cannot command the terminal.
std::string printable(std::string_view text);

/// Bytes that form no character become U+FFFD.
std::wstring to_wide(std::string_view text);
std::string to_utf8(std::wstring_view text);

struct Screen {
  int columns = 80;
  int rows = 24;
  bool styled = true;  // If not, rows hold no escape sequence.
};

/// A set of these bits.
using Style = unsigned;
namespace style {
constexpr Style bold = 1, dim = 2, italic = 4, underline = 8, struck = 16, magenta = 32, cyan = 64;
}

/// A character, with the marks that combine with it.
struct Glyph {
  std::string bytes;
  int width = 1;  // In columns.
  Style style = 0;
};
using Glyphs = std::vector<Glyph>;

/// Makes `text` printable, and its tabs spaces. A line end is a glyph of no width.
void append_text(Glyphs& glyphs, std::string_view text, Style style = 0);
Glyphs to_glyphs(std::string_view text, Style style = 0);
int width_of(const Glyphs& glyphs);

enum class Break {
  between_words,  // The spaces at a break are dropped.
  after_spaces,   // Likewise, but every glyph is kept.
  anywhere,
};
/// Cuts at line ends, and so that no line is wider than `width`. There is always at least one line.
std::vector<Glyphs> wrap(const Glyphs& glyphs, int width, Break where);

/// One row of the screen. It leaves no style switched on.
struct Row {
  std::string bytes;
  int width = 0;
  bool runs_on = false;  // It is full, and the terminal wraps to the next row, so the two copy as one line.

  bool operator==(const Row&) const = default;
};

Row make_row(const Glyphs& glyphs, const Screen& screen);

}  // namespace ingot::cli
