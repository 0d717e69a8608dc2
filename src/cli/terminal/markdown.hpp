#pragma once

#include <cmark-gfm.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/text.hpp"

namespace ingot::cli {

/// Stands between "]" and ":" in a source, and is never shown. Without it, a line such as "[1]: URL" would be
/// a link's definition, and vanish.
constexpr char definition_breaker = '\x01';

/// GitHub's Markdown, parsed. It keeps a reference to its source, whose lines end in "\n" alone.
class Markdown {
 public:
  enum class Kind { container, fenced_code, table, other };

  explicit Markdown(std::string_view source);

  cmark_node* root() const { return root_.get(); }
  static Kind kind_of(cmark_node* block);
  /// Lines count from 1.
  static int first_line(cmark_node* block);
  int line_count() const { return static_cast<int>(starts_.size()) - 1; }
  /// The line after the last begins at the end of the source.
  size_t offset_of(int line) const;
  /// With its line end.
  std::string_view line(int number) const;
  /// Whether the line exists, and has nothing but the marks of quotations.
  bool is_blank(int number) const;

 private:
  std::string_view source_;
  std::vector<size_t> starts_;  // Of each line, and then the end.
  std::unique_ptr<cmark_node, void (*)(cmark_node*)> root_;
};

/// The rows of a block depend on no other block: numbers and blank rows are those of the source. With
/// `continues`, blank lines at the start count too. HTML stays text, and links and images show their address.
std::vector<Row> render(const Markdown& markdown, const Screen& screen, bool continues);

}  // namespace ingot::cli
