#include "cli/terminal/draft.hpp"

#include <algorithm>
#include <string>

namespace ingot::cli {

Frame lay_out_draft(std::string_view prompt, std::string_view before, std::string_view after,
                    const Screen& screen) {
  constexpr int margin = 2;
  // The last column is left for the cursor.
  const int width = std::max(screen.columns - margin - 1, 2);
  const size_t divide = std::min<size_t>(margin, prompt.size());
  // What a longer prompt has beyond the margin wraps with the text.
  const std::string text = std::string(prompt.substr(divide)).append(before).append(after);
  const size_t cursor = text.size() - after.size();
  Frame frame;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const bool has_cursor = cursor >= start && cursor <= end;
    int columns_to_cursor = has_cursor ? width_of(to_glyphs(text.substr(start, cursor - start))) : -1;
    std::string_view mark = start == 0 ? prompt.substr(0, divide) : ". ";
    for (const Glyphs& piece : wrap(to_glyphs(text.substr(start, end - start)), width, Break::after_spaces)) {
      Row row = make_row(piece, screen);
      if (columns_to_cursor >= 0)
        frame.cursor = {static_cast<int>(frame.live.size()), margin + columns_to_cursor};
      columns_to_cursor -= row.width;
      frame.live.push_back({row.bytes.insert(0, mark), margin + row.width});
      mark = "  ";
    }
    start = end + 1;
  }
  return frame;
}

}  // namespace ingot::cli
