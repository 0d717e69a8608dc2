#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/terminal/text.hpp"

namespace ingot::cli {

struct Cursor {
  int row = 0;
  int column = 0;
};

/// What to draw next.
struct Frame {
  std::vector<Row> settled;      // Drawn once, above the rest, and left to scroll away.
  std::vector<Row> live;         // Replaced by the next frame. If they are too many, only some are shown.
  std::optional<Cursor> cursor;  // Among the live rows. If unset, at their end.
};

/// The last rows of the terminal, which can be drawn again. It starts at the beginning of a row.
class LiveRows {
 public:
  /// The bytes that turn the previous frame into this one. Rows that only grow take no escape sequence.
  std::string draw(Frame frame, const Screen& screen);

 private:
  /// Leaves as many live rows as the cursor can reach.
  void scroll(Frame& frame, const Screen& screen);
  /// The bytes that erase `shown_` from this row on.
  std::string erase_from(int row, const Screen& screen) const;

  std::vector<Row> shown_;
  std::optional<Cursor> cursor_;  // Within `shown_`.
  int columns_ = 0;
  int hidden_above_ = 0;
};

}  // namespace ingot::cli
