#include "cli/terminal/markdown.hpp"

#include <cmark-gfm-core-extensions.h>

#include <algorithm>
#include <new>
#include <utility>

#include "cli/terminal/table.hpp"

namespace ingot::cli {
namespace {

bool has_type(cmark_node* node, std::string_view name) {
  return cmark_node_get_type_string(node) == name;
}

cmark_node* parse_markdown(std::string_view source) {
  cmark_gfm_core_extensions_ensure_registered();
  // One tilde is more often "about".
  const std::unique_ptr<cmark_parser, void (*)(cmark_parser*)> parser(
      cmark_parser_new(CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE), cmark_parser_free);
  for (const char* name : {"table", "strikethrough"})
    cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension(name));
  cmark_parser_feed(parser.get(), source.data(), source.size());
  return cmark_parser_finish(parser.get());
}

/// Entities are decoded by now, and `append_text` spells out those that are control characters.
std::string without_breakers(std::string_view text) {
  std::string result(text);
  std::erase(result, definition_breaker);
  return result;
}

/// Collects the text of a paragraph, heading or cell. Where there are no styles, their marks stay.
class InlineText {
 public:
  InlineText(cmark_node* block, Style base, bool styled) : styled_(styled), styles_{base} {
    // Spans may nest thousands deep, so this does not recurse.
    const std::unique_ptr<cmark_iter, void (*)(cmark_iter*)> walk(cmark_iter_new(block), cmark_iter_free);
    for (cmark_event_type event{}; (event = cmark_iter_next(walk.get())) != CMARK_EVENT_DONE;)
      visit(cmark_iter_get_node(walk.get()), event == CMARK_EVENT_ENTER);
  }

  Glyphs take() { return std::move(glyphs_); }

 private:
  void add(std::string_view text, Style extra = 0) {
    append_text(glyphs_, without_breakers(text), styles_.back() | extra);
  }

  void span(bool opens, Style style, std::string_view mark) {
    if (!styled_) add(mark);
    opens ? styles_.push_back(styles_.back() | style) : styles_.pop_back();
  }

  void link(cmark_node* node, bool opens) {
    const bool is_image = cmark_node_get_type(node) == CMARK_NODE_IMAGE;
    if (is_image && opens) add("[image: ", style::dim);
    span(opens, is_image ? 0 : style::underline, "");
    if (opens) return;
    if (is_image) add("]", style::dim);
    const std::string address = cmark_node_get_url(node);
    const char* label = cmark_node_get_literal(cmark_node_first_child(node));
    if (!address.empty() && (label == nullptr || address != label)) add(" (" + address + ")", style::dim);
  }

  void visit(cmark_node* node, bool opens) {
    const char* literal = cmark_node_get_literal(node);
    switch (cmark_node_get_type(node)) {
      case CMARK_NODE_TEXT:
        return add(literal);
      case CMARK_NODE_HTML_INLINE: {
        // A cell has no other way to begin a line.
        const std::string_view tag = literal;
        const bool breaks = tag == "<br>" || tag == "<br/>" || tag == "<br />";
        return add(breaks && has_type(cmark_node_parent(node), "table_cell") ? "\n" : tag);
      }
      case CMARK_NODE_SOFTBREAK:  // Models mean their line ends, as in a poem.
      case CMARK_NODE_LINEBREAK:
        return add("\n");
      case CMARK_NODE_CODE:
        return add(styled_ ? literal : "`" + std::string(literal) + "`", style::cyan);
      case CMARK_NODE_EMPH:
        return span(opens, style::italic, "*");
      case CMARK_NODE_STRONG:
        return span(opens, style::bold, "**");
      case CMARK_NODE_LINK:
      case CMARK_NODE_IMAGE:
        return link(node, opens);
      default:
        if (has_type(node, "strikethrough")) span(opens, style::struck, "~~");
    }
  }

  bool styled_;
  std::vector<Style> styles_;
  Glyphs glyphs_;
};

class BlockRenderer {
 public:
  BlockRenderer(const Markdown& markdown, const Screen& screen) : markdown_(markdown), screen_(screen) {}

  std::vector<Row> take() { return std::move(rows_); }

  void add_children(cmark_node* parent, bool gap_at_start = false) {
    int previous_line = 0;
    for (cmark_node* child = cmark_node_first_child(parent); child; child = cmark_node_next(child)) {
      const int line = Markdown::first_line(child);
      const bool may_have_gap = previous_line == 0 ? gap_at_start : line > previous_line;
      if (may_have_gap && markdown_.is_blank(line - 1)) add_row({});
      previous_line = line;
      add_block(child);
    }
  }

 private:
  /// What a list item or a quotation puts before its rows.
  struct Margin {
    Glyphs next;
    Glyphs later;
  };

  int margin_width() const {
    int width = 0;
    for (const Margin& margin : margins_) width += width_of(margin.later);
    return width;
  }

  /// Prose leaves the last column free, since terminals differ on the width of some emoji.
  int room() const { return std::max(screen_.columns - 1 - margin_width(), 2); }

  Glyphs after_margins(const Glyphs& text) {
    Glyphs line;
    for (Margin& margin : margins_) {
      line.insert(line.end(), margin.next.begin(), margin.next.end());
      margin.next = margin.later;
    }
    while (text.empty() && !line.empty() && line.back().bytes == " ") line.pop_back();
    line.insert(line.end(), text.begin(), text.end());
    return line;
  }

  /// If it is too wide, the terminal wraps it.
  void add_row(const Glyphs& text) {
    for (const Glyphs& piece : wrap(after_margins(text), screen_.columns, Break::anywhere)) {
      rows_.push_back(make_row(piece, screen_));
      rows_.back().runs_on = true;
    }
    rows_.back().runs_on = false;
  }

  void add_prose(const Glyphs& text) {
    for (const Glyphs& line : wrap(text, room(), Break::between_words)) add_row(line);
  }

  /// Each line of `text` has a line end.
  void add_verbatim(std::string_view text, Style style, std::string_view indent = "") {
    while (!text.empty()) {
      const size_t end = std::min(text.find('\n'), text.size() - 1);
      const std::string_view line = text.substr(0, text[end] == '\n' ? end : end + 1);
      add_row(to_glyphs(std::string(line.empty() ? "" : indent) + without_breakers(line), style));
      text.remove_prefix(end + 1);
    }
  }

  void add_nested(cmark_node* block, const Glyphs& first, const Glyphs& later) {
    // Past half of the screen, deeper levels get no margin of their own.
    margins_.push_back(margin_width() < screen_.columns / 2 ? Margin{first, later} : Margin{});
    if (cmark_node_first_child(block) == nullptr) add_row({});
    if (margins_.size() <= deepest_nesting) {
      add_children(block);
    } else {
      for (int line = Markdown::first_line(block); line <= cmark_node_get_end_line(block); ++line)
        add_verbatim(markdown_.line(line), 0);
    }
    margins_.pop_back();
  }

  void add_item(cmark_node* item) {
    std::string_view mark = "•";
    if (cmark_node_get_list_type(cmark_node_parent(item)) == CMARK_ORDERED_LIST) {
      mark = markdown_.line(Markdown::first_line(item));
      mark.remove_prefix(std::min<size_t>(cmark_node_get_start_column(item) - 1, mark.size()));
      mark = mark.substr(0, mark.find_first_of(".)") + 1);
    }
    const Glyphs first = to_glyphs(std::string(mark) + " ");
    add_nested(item, first, Glyphs(first.size(), {" "}));
  }

  void add_heading(cmark_node* heading) {
    const int level = cmark_node_get_heading_level(heading);
    const Style look = style::bold | (level <= 3 ? style::magenta : 0) | (level == 1 ? style::underline : 0);
    Glyphs text = to_glyphs(screen_.styled ? "" : std::string(level, '#') + " ");
    for (Glyph& glyph : InlineText(heading, look, screen_.styled).take()) text.push_back(std::move(glyph));
    add_prose(text);
  }

  /// Fenced code stands between two rules and has no margin of its own, so that it can be copied.
  void add_code(cmark_node* code) {
    if (Markdown::kind_of(code) != Markdown::Kind::fenced_code)
      return add_verbatim(cmark_node_get_literal(code), style::cyan, "    ");
    const int width = std::min(room(), rule_width);
    const std::string language = without_breakers(cmark_node_get_fence_info(code));
    Glyphs top = to_glyphs(language.empty() ? "" : "── " + language + " ", style::dim);
    for (Glyph& glyph : make_rule(width - width_of(top))) top.push_back(std::move(glyph));
    add_prose(top);
    add_verbatim(cmark_node_get_literal(code), style::cyan);
    add_row(make_rule(width));
  }

  void add_table(cmark_node* table) {
    std::vector<std::vector<Glyphs>> cells;
    for (cmark_node* row = cmark_node_first_child(table); row; row = cmark_node_next(row)) {
      const Style look = cells.empty() ? style::bold : 0;
      cells.emplace_back();
      for (cmark_node* cell = cmark_node_first_child(row); cell; cell = cmark_node_next(cell))
        cells.back().push_back(InlineText(cell, look, screen_.styled).take());
      cells.back().resize(cmark_gfm_extensions_get_table_columns(table));
    }
    for (const Glyphs& line : lay_out_table(cells, cmark_gfm_extensions_get_table_alignments(table), room()))
      add_row(line);
  }

  void add_block(cmark_node* block) {
    switch (cmark_node_get_type(block)) {
      case CMARK_NODE_BLOCK_QUOTE:
        return add_nested(block, to_glyphs("│ ", style::dim), to_glyphs("│ ", style::dim));
      case CMARK_NODE_LIST:
        return add_children(block);
      case CMARK_NODE_ITEM:
        return add_item(block);
      case CMARK_NODE_HEADING:
        return add_heading(block);
      case CMARK_NODE_CODE_BLOCK:
        return add_code(block);
      case CMARK_NODE_HTML_BLOCK:
        return add_verbatim(cmark_node_get_literal(block), 0);
      case CMARK_NODE_THEMATIC_BREAK:
        return add_row(make_rule(room()));
      default:
        if (Markdown::kind_of(block) == Markdown::Kind::table) return add_table(block);
        add_prose(InlineText(block, 0, screen_.styled).take());
    }
  }

  static constexpr size_t deepest_nesting = 16;
  static constexpr int rule_width = 40;

  const Markdown& markdown_;
  Screen screen_;
  std::vector<Margin> margins_;
  std::vector<Row> rows_;
};

}  // namespace

Markdown::Markdown(std::string_view source)
    : source_(source), starts_{0}, root_(parse_markdown(source), cmark_node_free) {
  if (!root_) throw std::bad_alloc();
  while (starts_.back() < source.size())
    starts_.push_back(std::min(source.find('\n', starts_.back()), source.size() - 1) + 1);
}

Markdown::Kind Markdown::kind_of(cmark_node* block) {
  const cmark_node_type type = cmark_node_get_type(block);
  if (type == CMARK_NODE_DOCUMENT || type == CMARK_NODE_BLOCK_QUOTE || type == CMARK_NODE_LIST ||
      type == CMARK_NODE_ITEM)
    return Kind::container;
  int length = 0;
  int offset = 0;
  char character = 0;
  if (cmark_node_get_fenced(block, &length, &offset, &character) != 0) return Kind::fenced_code;
  return has_type(block, "table") ? Kind::table : Kind::other;
}

int Markdown::first_line(cmark_node* block) {
  // A table that interrupts a paragraph takes over its position, and leaves it none.
  const int line = cmark_node_get_start_line(block);
  return line > 0 ? line : cmark_node_get_start_line(cmark_node_next(block));
}

size_t Markdown::offset_of(int line) const {
  return starts_[std::clamp(line - 1, 0, line_count())];
}

std::string_view Markdown::line(int number) const {
  return source_.substr(offset_of(number), offset_of(number + 1) - offset_of(number));
}

bool Markdown::is_blank(int number) const {
  return !line(number).empty() && line(number).find_first_not_of(" \t\n>") == std::string_view::npos;
}

std::vector<Row> render(const Markdown& markdown, const Screen& screen, bool continues) {
  BlockRenderer renderer(markdown, screen);
  renderer.add_children(markdown.root(), continues);
  return renderer.take();
}

}  // namespace ingot::cli
