#include "cli/terminal/markdown_stream.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include "cli/terminal/markdown.hpp"

namespace ingot::cli {
namespace {

using BlockKind = Markdown::Kind;

bool begins_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

/// The last block, and before it those around it.
std::vector<cmark_node*> open_blocks(const Markdown& markdown) {
  std::vector<cmark_node*> path{markdown.root()};
  while (Markdown::kind_of(path.back()) == BlockKind::container && cmark_node_last_child(path.back()))
    path.push_back(cmark_node_last_child(path.back()));
  return path;
}

/// The marks that begin an item or a quotation. A heading stands for its content, since no later line can
/// continue a heading.
std::string opening_of(const Markdown& markdown, cmark_node* container) {
  const int first = Markdown::first_line(container);
  const std::string line(markdown.line(first));
  cmark_node* content = cmark_node_first_child(container);
  if (content == nullptr || Markdown::first_line(content) != first)
    return line.substr(0, line.find_last_not_of(" \t\n") + 1) + " # x\n";
  if (cmark_node_get_start_line(content) == 0) content = cmark_node_next(content);
  return line.substr(0, cmark_node_get_start_column(content) - 1) + "# x\n";
}

/// The length of `source` without a last line that is only the beginning of a mark, as "``" or "-" is.
size_t without_partial_mark(std::string_view source) {
  const size_t line = source.rfind('\n') + 1;
  constexpr size_t longest_mark = 256;
  const bool is_mark = source.find_first_not_of(" \t-=+*_`~#>|:", line) == std::string_view::npos;
  return is_mark && source.size() - line < longest_mark ? line : source.size();
}

}  // namespace

/// A place to divide the source, and the lines to put before the second part so that it parses as it did.
struct MarkdownStream::Cut {
  Cut(const Markdown& markdown, int line) : offset(markdown.offset_of(line)) {
    std::map<int, std::string> openings;  // By line. The innermost block that begins there decides.
    const std::string_view above = markdown.line(line - 1);
    size_t quote_marks = 0;  // The bytes of `above` that continue the open quotations.
    for (cmark_node* block : open_blocks(markdown)) {
      const int first = Markdown::first_line(block);
      if (first >= line) break;
      const cmark_node_type type = cmark_node_get_type(block);
      if (type == CMARK_NODE_BLOCK_QUOTE) quote_marks = above.find('>', quote_marks) + 1;
      if (type == CMARK_NODE_ITEM || type == CMARK_NODE_BLOCK_QUOTE) {
        openings[first] = opening_of(markdown, block);
      } else if (Markdown::kind_of(block) == BlockKind::fenced_code) {
        openings[first] = markdown.line(first);
        in_code = true;
      } else if (Markdown::kind_of(block) == BlockKind::table) {
        const int body = cmark_node_get_start_line(cmark_node_next(cmark_node_first_child(block)));
        if (body > 0) header.append(markdown.line(body - 2)).append(markdown.line(body - 1));
      }
    }
    for (const auto& [first, text] : openings) opening += text;
    if (!in_code && markdown.is_blank(line - 1)) gap = std::string(above.substr(0, quote_marks)) + "\n";
    if (lines().size() < longest_source / 2) return;
    opening = header = gap = "";
    in_code = false;
  }

  std::string lines() const { return opening + header + gap; }

  size_t offset;
  std::string opening;  // Not shown again.
  std::string header;   // Of a table, shown again.
  std::string gap;      // The blank line above the second part, if it has one.
  bool in_code = false;
};

std::vector<Row> MarkdownStream::rows_until(size_t end, bool code_goes_on, const Screen& screen) const {
  const auto rows_of = [&](size_t bytes, bool without_rule) {
    const Markdown markdown(std::string_view(source_).substr(0, bytes));
    std::vector<Row> rows = render(markdown, screen, has_settled_rows_);
    const bool ends_in_code = Markdown::kind_of(open_blocks(markdown).back()) == BlockKind::fenced_code;
    if (without_rule && ends_in_code) rows.pop_back();
    return rows;
  };
  std::vector<Row> rows = rows_of(end, code_goes_on);
  const size_t settled = rows_of(opening_bytes_, true).size();
  rows.erase(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(std::min(settled, rows.size())));
  return rows;
}

void MarkdownStream::settle(const Cut& cut, const Screen& screen, std::vector<Row>& settled) {
  std::vector<Row> rows = rows_until(cut.offset, cut.in_code, screen);
  if (!cut.header.empty()) rows.emplace_back();
  has_settled_rows_ = has_settled_rows_ || !rows.empty();
  std::ranges::move(rows, std::back_inserter(settled));
  source_.replace(0, cut.offset, cut.lines());
  opening_bytes_ = cut.opening.size();
}

bool MarkdownStream::settle_lines(bool anywhere, const Screen& screen, std::vector<Row>& settled) {
  // What an unfinished line begins is not known yet.
  const Markdown markdown(std::string_view(source_).substr(0, source_.rfind('\n') + 1));
  cmark_node* last = open_blocks(markdown).back();
  int line = Markdown::first_line(last);
  if (Markdown::kind_of(last) == BlockKind::fenced_code) {
    line += static_cast<int>(std::ranges::count(std::string_view(cmark_node_get_literal(last)), '\n'));
  } else if (anywhere) {
    line = markdown.line_count();
  } else {
    // An item's mark may stand alone on the line above its content, and shares a row with it.
    while (cmark_node_previous(last) == nullptr && cmark_node_parent(last) != nullptr)
      last = cmark_node_parent(last);
    line = Markdown::first_line(last);
  }
  const Cut cut(markdown, line);
  if (cut.offset <= std::max(opening_bytes_, cut.lines().size())) return false;
  settle(cut, screen, settled);
  return true;
}

void MarkdownStream::settle_words(const Screen& screen, std::vector<Row>& settled) {
  constexpr size_t longest_word = 256;
  size_t end = source_.find_last_of(" \n", source_.size() - 2) + 1;
  if (end + longest_word < source_.size()) end = source_.size() - 1;
  while (!begins_character(source_[end])) --end;
  const Markdown markdown(std::string_view(source_).substr(0, end));
  Cut cut(markdown, markdown.line_count() + 1);
  if (source_[end - 1] != '\n') {  // The rest of the line stays in its list or quotation.
    const std::string_view line = markdown.line(markdown.line_count());
    source_.insert(end, std::string(line.substr(0, std::min(line.find_first_not_of(" >"), longest_word))));
  }
  cut.header.clear();
  settle(cut, screen, settled);
}

Frame MarkdownStream::add(std::string_view text, const Screen& screen) {
  Frame frame;
  // Before parsing too, so that a carriage return is no line end, and the text holds no breaker of its own.
  for (const char byte : printable(text)) {
    if (source_.size() >= longest_source && begins_character(byte) &&
        !settle_lines(false, screen, frame.settled) && !settle_lines(true, screen, frame.settled)) {
      settle_words(screen, frame.settled);
    }
    if (byte == ':' && source_.ends_with(']')) source_ += definition_breaker;
    source_ += byte;
  }
  frame.live = rows_until(without_partial_mark(source_), true, screen);
  if (std::ssize(frame.live) >= screen.rows && settle_lines(false, screen, frame.settled))
    frame.live = rows_until(without_partial_mark(source_), true, screen);
  return frame;
}

Frame MarkdownStream::finish(const Screen& screen) {
  Frame frame{.settled = rows_until(source_.size(), false, screen)};
  *this = {};
  return frame;
}

}  // namespace ingot::cli
