#include "text/jinja/parser.hpp"

#include <algorithm>
#include <initializer_list>

#include "text/jinja/expression_parser.hpp"
#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

using Kind = Node::Kind;

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Reads statements until one of the tags `ends`, and stops before its name.
  Node parse_block(std::initializer_list<std::string_view> ends) {
    const Level level(depth(), max_nesting);
    Node block = make(Kind::block);
    while (peek().kind != Lexeme::Kind::end) {
      const Lexeme& lexeme = take();
      if (lexeme.kind == Lexeme::Kind::data) {
        block.add(make(Kind::output, literal(Text::trusted(lexeme.text))));
      } else if (lexeme.kind == Lexeme::Kind::begin_output) {
        block.add(make(Kind::output, parse_tuple()));
        expect(Lexeme::Kind::end_output, "'}}'");
      } else if (std::any_of(ends.begin(), ends.end(), [&](std::string_view end) { return sees(end); })) {
        return block;
      } else {
        block.add(parse_statement());
        expect(Lexeme::Kind::end_tag, "'%}'");
      }
    }
    if (ends.size() != 0) unexpected(fmt::format("'{}'", *ends.begin()));
    return block;
  }

 private:
  /// Finishes the opening tag, and reads the block after it.
  Node parse_body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect(Lexeme::Kind::end_tag, "'%}'");
    return parse_block(ends);
  }

  Node parse_body_through(std::string_view end) {
    Node body = parse_body({end});
    take();
    return body;
  }

  Node parse_statement() {
    const Text tag = expect_name();
    const std::string_view name = tag.view();
    if (name == "if") return parse_if();
    if (name == "for") return parse_for();
    if (name == "set") return parse_set();
    if (name == "macro") return parse_macro_definition();
    if (name == "call") return parse_call();
    if (name == "with") return parse_with();
    if (name == "filter")
      return make(Kind::output, parse_capture(parse_filter(make(Kind::capture)), "endfilter"));
    if (name == "print") return make(Kind::output, parse_expression());
    // transformers marks the assistant's text with this tag, for training.
    if (name == "generation") return make(Kind::with, parse_body_through("endgeneration"));
    if (name != "break" && name != "continue") refuse("unexpected tag '{}'", name);
    if (!in_loop_) refuse("'{}' is outside a loop", name);
    return make(name == "break" ? Kind::break_loop : Kind::continue_loop);
  }

  Node parse_if() {
    Node node = make(Kind::branch);
    do {
      node.add(parse_tuple(false));
      node.add(parse_body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (take().text == "else") node.add(parse_body_through("endif"));
    return node;
  }

  Node parse_for() {
    Node node = make(Kind::loop, parse_target());
    expect("in");
    node.add(parse_tuple(false));
    node.add(accept("if") ? parse_expression() : literal({}));
    node.value = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.add(parse_body({"endfor", "else"}));
    in_loop_ = was_in_loop;
    node.add(take().text == "else" ? parse_body_through("endfor") : make(Kind::block));
    return node;
  }

  Node parse_set() {
    Node node = make(Kind::assign, parse_target());
    node.add(accept("=") ? parse_tuple() : parse_capture(make(Kind::capture), "endset"));
    return node;
  }

  /// Reads further filters and a body. The body goes into the capture at the bottom of `filtered`.
  Node parse_capture(Node filtered, std::string_view end) {
    while (accept("|")) filtered = parse_filter(std::move(filtered));
    Node body = parse_body_through(end);
    Node* capture = &filtered;
    for (; capture->kind != Kind::capture; capture = capture->children.data()) capture->height += body.height;
    capture->add(std::move(body));
    return filtered;
  }

  Node parse_with() {
    std::vector<Node> assignments;
    while (peek().kind != Lexeme::Kind::end_tag) {
      if (!assignments.empty()) expect(",");
      assignments.push_back(make(Kind::assign, parse_target()));
      expect("=");
      assignments.back().add(parse_expression());
    }
    Node node = make(Kind::with, parse_body_through("endwith"));
    for (Node& assignment : assignments) node.add(std::move(assignment));
    return node;
  }

  Node parse_macro_definition() {
    const Text name = expect_name();
    Node node = make(Kind::assign, make(Kind::variable, name));
    node.add(parse_macro(name, parse_parameters(), "endmacro"));
    return node;
  }

  Node parse_call() {
    std::vector<Node> parameters = sees("(") ? parse_parameters() : std::vector<Node>();
    Node call = parse_expression();
    if (call.kind != Kind::call) refuse("'call' needs a call of a macro");
    const Text name("caller");
    call.add(make(Kind::keyword, parse_macro(name, std::move(parameters), "endcall"), name));
    return make(Kind::output, std::move(call));
  }

  std::vector<Node> parse_parameters() {
    std::vector<Node> parameters;
    expect("(");
    while (!accept(")")) {
      if (!parameters.empty()) expect(",");
      const Text name = expect_name();
      parameters.push_back(
          make(Kind::keyword, accept("=") ? parse_expression() : literal(Undefined{name}), name));
    }
    return parameters;
  }

  Node parse_macro(const Text& name, std::vector<Node> parameters, std::string_view end) {
    const size_t start = position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node node = make(Kind::macro, parse_body_through(end), name);
    in_loop_ = was_in_loop;
    for (Node& parameter : parameters) node.add(std::move(parameter));
    // A macro takes further arguments only if it reads them.
    if (mentioned_since(start, "varargs")) node.add(make(Kind::spread, Text("varargs")));
    if (mentioned_since(start, "kwargs")) node.add(make(Kind::spread_keywords, Text("kwargs")));
    return node;
  }

  /// A variable, a namespace's attribute, or a tuple of targets.
  Node parse_target() {
    const Level level(depth(), max_nesting);
    Node tuple = make(Kind::tuple);
    do {
      if (accept("(")) {
        tuple.add(parse_target());
        expect(")");
      } else {
        Node variable = make(Kind::variable, expect_name());
        tuple.add(accept(".") ? make(Kind::attribute, std::move(variable), expect_name())
                              : std::move(variable));
      }
      if (tuple.children.size() == 1 && !sees(",")) return std::move(tuple.children[0]);
    } while (accept(",") && !sees(")"));
    return tuple;
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > max_source_bytes)
    fail(ErrorCode::bad_checkpoint, "its size passes the limit of {}", format_bytes(max_source_bytes));
  if (const size_t at = find_invalid_utf8(source); at != std::string_view::npos) {
    fail(ErrorCode::bad_checkpoint, "{}", describe_invalid_utf8(source, at));
  }
  int line = 1;
  try {
    return Parser(lex(source, line), line).parse_block({});
  } catch (const Error& error) {
    fail(ErrorCode::bad_checkpoint, "line {}: {}", line, error.what());
  }
}

}  // namespace ingot::jinja
