#include "cli/terminal/table.hpp"

#include <algorithm>
#include <numeric>

namespace ingot::cli {
namespace {

using Cells = std::vector<Glyphs>;

constexpr int divider_width = 3;
constexpr int narrowest_cut_column = 8;

void extend(Glyphs& line, const Glyphs& more) {
  line.insert(line.end(), more.begin(), more.end());
}

/// The widest columns give way first. Empty if the table cannot fit.
std::vector<int> fit_columns(const std::vector<Cells>& rows, int width) {
  std::vector<int> widths(rows.front().size(), 1);
  for (const Cells& row : rows) {
    for (size_t column = 0; column < widths.size(); ++column) {
      for (const Glyphs& line : wrap(row[column], width, Break::anywhere))
        widths[column] = std::max(widths[column], width_of(line));
    }
  }
  const int dividers = divider_width * (static_cast<int>(widths.size()) - 1);
  for (int total = std::accumulate(widths.begin(), widths.end(), dividers); total > width; --total) {
    const auto widest = std::ranges::max_element(widths);
    if (--*widest < narrowest_cut_column) return {};
  }
  return widths;
}

/// For a table that is too wide: a line for each cell, after its column's name.
std::vector<Glyphs> list_cells(const std::vector<Cells>& rows, int width) {
  std::vector<Glyphs> lines;
  for (size_t row = rows.size() > 1 ? 1 : 0; row < rows.size(); ++row) {
    if (row > 1) lines.emplace_back();
    for (size_t column = 0; column < rows[row].size(); ++column) {
      Glyphs text = rows.front()[column];
      append_text(text, ": ", style::dim);
      if (row > 0) extend(text, rows[row][column]);
      for (Glyphs& line : wrap(text, width, Break::between_words)) lines.push_back(std::move(line));
    }
  }
  return lines;
}

std::vector<Glyphs> lay_out_row(const Cells& row, const std::vector<int>& widths, const uint8_t* alignments) {
  std::vector<std::vector<Glyphs>> cells;
  size_t height = 0;
  for (size_t column = 0; column < widths.size(); ++column) {
    cells.push_back(wrap(row[column], widths[column], Break::between_words));
    height = std::max(height, cells.back().size());
  }
  std::vector<Glyphs> lines(height);
  for (size_t column = 0; column < widths.size(); ++column) {
    cells[column].resize(height);
    for (size_t i = 0; i < height; ++i) {
      const int spare = widths[column] - width_of(cells[column][i]);
      const int before = alignments[column] == 'r' ? spare : alignments[column] == 'c' ? spare / 2 : 0;
      lines[i].insert(lines[i].end(), before, {" "});
      extend(lines[i], cells[column][i]);
      if (column + 1 == widths.size()) continue;
      lines[i].insert(lines[i].end(), spare - before, {" "});
      append_text(lines[i], " │ ", style::dim);
    }
  }
  return lines;
}

}  // namespace

Glyphs make_rule(int width) {
  return Glyphs(std::max(width, 0), {"─", 1, style::dim});
}

std::vector<Glyphs> lay_out_table(const std::vector<Cells>& cells, const uint8_t* alignments, int width) {
  const std::vector<int> widths = fit_columns(cells, width);
  if (widths.empty()) return list_cells(cells, width);
  Glyphs rule;
  for (const int column : widths) {
    if (!rule.empty()) append_text(rule, "─┼─", style::dim);
    extend(rule, make_rule(column));
  }
  std::vector<std::vector<Glyphs>> rows;
  rows.reserve(cells.size());
  for (const Cells& row : cells) rows.push_back(lay_out_row(row, widths, alignments));
  // Once a row takes several lines, only a rule shows where the next begins.
  const bool rule_all = std::any_of(rows.begin() + 1, rows.end(), [](auto& row) { return row.size() > 1; });
  std::vector<Glyphs> lines;
  for (size_t row = 0; row < rows.size(); ++row) {
    lines.insert(lines.end(), rows[row].begin(), rows[row].end());
    if (row == 0 || (rule_all && row + 1 < rows.size())) lines.push_back(rule);
  }
  return lines;
}

}  // namespace ingot::cli
