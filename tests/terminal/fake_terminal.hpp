#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cli/terminal/text.hpp"

namespace ingot::cli {

/// Follows what `LiveRows` writes, for characters of one column. It fails the test if the cursor is sent to a
/// row that has scrolled away.
class FakeTerminal {
 public:
  explicit FakeTerminal(const Screen& screen) : screen_(screen) {}

  void write(std::string_view bytes) {
    const std::wstring text = to_wide(bytes);
    for (size_t i = 0; i < text.size(); ++i) {
      if (text[i] == L'\x1B') {
        const size_t end = text.find_first_not_of(L"0123456789", i + 2);
        obey(text[end], end > i + 2 ? std::stoi(text.substr(i + 2, end - i - 2)) : 0);
        i = end;
      } else if (text[i] == L'\r') {
        column_ = 0;
      } else {
        if (text[i] == L'\n' || column_ == screen_.columns) next_row();
        if (text[i] != L'\n') rows_[row_][column_++] = text[i];
      }
    }
  }

  /// Up to the cursor's row, and whatever is below it.
  std::string text() const {
    std::string text;
    for (const std::wstring& row : rows_)
      text += to_utf8(row.substr(0, row.find_last_not_of(L' ') + 1)) + "\n";
    return text;
  }

 private:
  void next_row() {
    column_ = 0;
    if (++row_ == std::ssize(rows_)) rows_.emplace_back(screen_.columns, L' ');
    top_ = std::max(top_, row_ - screen_.rows + 1);
  }

  void obey(wchar_t command, int count) {
    if (command == L'A') {
      EXPECT_GE(row_ - count, top_);
      row_ = std::max(row_ - count, top_);
    } else {
      ASSERT_EQ(command, L'J');
      rows_.resize(row_ + 1);
      std::fill(rows_.back().begin() + column_, rows_.back().end(), L' ');
    }
  }

  Screen screen_;
  std::vector<std::wstring> rows_{std::wstring(screen_.columns, L' ')};
  int top_ = 0;
  int row_ = 0;
  int column_ = 0;
};

}  // namespace ingot::cli
