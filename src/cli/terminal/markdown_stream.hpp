#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/live_rows.hpp"

namespace ingot::cli {

/// Renders Markdown that comes in pieces. Later text can change how earlier text looks, so each frame parses
/// the end of the source again. That end is bounded, and so the work is linear: once it outgrows the screen,
/// its beginning is settled, and replaced by the few lines that open the lists, quotations and code around
/// the rest.
class MarkdownStream {
 public:
  /// The most source that is parsed at once. A longer table is continued under a new header.
  static constexpr size_t longest_source = 8192;

  /// `text` is whole UTF-8.
  Frame add(std::string_view text, const Screen& screen);
  /// Settles all that is left.
  Frame finish(const Screen& screen);

 private:
  struct Cut;

  /// Of the source up to `end`, less those that are settled. With `code_goes_on`, fenced code at the end gets
  /// no closing rule.
  std::vector<Row> rows_until(size_t end, bool code_goes_on, const Screen& screen) const;
  /// Cuts before the last block or line of code, or if `anywhere` before the last line. False if that would
  /// not shorten the source.
  bool settle_lines(bool anywhere, const Screen& screen, std::vector<Row>& settled);
  /// For a source that is too long although it is one line.
  void settle_words(const Screen& screen, std::vector<Row>& settled);
  void settle(const Cut& cut, const Screen& screen, std::vector<Row>& settled);

  std::string source_;
  size_t opening_bytes_ = 0;  // The start of the source, whose rows are settled.
  bool has_settled_rows_ = false;
};

}  // namespace ingot::cli
