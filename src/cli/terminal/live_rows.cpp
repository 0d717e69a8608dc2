#include "cli/terminal/live_rows.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ingot::cli {
namespace {

constexpr char cursor_up = 'A';
constexpr char cursor_down = 'B';
constexpr char cursor_right = 'C';

std::string move_cursor(int count, char direction) {
  return count > 0 ? fmt::format("\x1B[{}{}", count, direction) : "";
}

std::string move_to(int from_row, const Cursor& to) {
  return "\r" + move_cursor(from_row - to.row, cursor_up) + move_cursor(to.row - from_row, cursor_down) +
         move_cursor(to.column, cursor_right);
}

}  // namespace

void LiveRows::scroll(Frame& frame, const Screen& screen) {
  const int count = static_cast<int>(frame.live.size());
  const int room = std::clamp(screen.rows - 1, 1, count);
  const int wanted = frame.cursor ? frame.cursor->row : count - 1;
  hidden_above_ = std::min(std::clamp(hidden_above_, std::max(wanted - room + 1, 0), wanted), count - room);
  frame.live.erase(frame.live.begin(), frame.live.begin() + hidden_above_);
  frame.live.resize(room);
  if (frame.cursor) frame.cursor->row -= hidden_above_;
}

std::string LiveRows::erase_from(int row, const Screen& screen) const {
  const Cursor from = cursor_.value_or(Cursor{static_cast<int>(shown_.size()) - 1, shown_.back().width - 1});
  int distance = from.row - row;
  if (screen.columns != columns_) {  // The terminal has wrapped the rows anew.
    distance = 0;
    int width = 0;
    for (int i = row; i < from.row; ++i) {
      width += shown_[i].width;
      if (shown_[i].runs_on) continue;
      distance += std::max(width - 1, 0) / screen.columns + 1;
      width = 0;
    }
    distance += std::max(width + from.column, 0) / screen.columns;
  }
  // The space keeps the erasing off the screen's corner, from where tmux would save the rows as history.
  return move_to(distance, {}) + " \x1B[J\r";
}

std::string LiveRows::draw(Frame frame, const Screen& screen) {
  if (frame.live.empty()) frame.live.emplace_back();
  scroll(frame, screen);
  std::vector<Row> rows = std::move(frame.settled);
  rows.insert(rows.end(), frame.live.begin(), frame.live.end());
  const int last = static_cast<int>(rows.size()) - 1;
  const int last_shown = static_cast<int>(shown_.size()) - 1;

  // Only the rows from `first` on may differ, and `written` bytes of that one are there already.
  int first = 0;
  size_t written = 0;
  std::string bytes;
  if (!shown_.empty()) {
    const bool resized = screen.columns != columns_;
    while (!resized && first < std::min(last, last_shown) && rows[first] == shown_[first]) ++first;
    if (!resized && first == last_shown && rows[first].bytes.starts_with(shown_[first].bytes)) {
      if (cursor_) bytes = move_to(cursor_->row, {last_shown, shown_.back().width});
      written = shown_[first].bytes.size();
    } else {
      while (first > 0 && rows[first - 1].runs_on) --first;
      bytes = erase_from(first, screen);
    }
  }
  for (int i = first; i <= last; ++i) {
    bytes.append(rows[i].bytes, i == first ? written : 0);
    if (i < last && !rows[i].runs_on) bytes += "\n";
  }

  shown_ = std::move(frame.live);
  columns_ = screen.columns;
  cursor_ = frame.cursor;
  const int end_row = static_cast<int>(shown_.size()) - 1;
  if (cursor_ && cursor_->row == end_row && cursor_->column == shown_.back().width) cursor_.reset();
  return cursor_ ? bytes + move_to(end_row, *cursor_) : bytes;
}

}  // namespace ingot::cli
