#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <array>

#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

using Kind = Node::Kind;

struct Spelling {
  std::string_view text;
  Operator op;
  int precedence;
};

constexpr int comparison_precedence = 0;
constexpr int highest_precedence = 4;
constexpr auto spellings = std::to_array<Spelling>({
    {"==", Operator::equal, 0},
    {"!=", Operator::not_equal, 0},
    {"<", Operator::less, 0},
    {"<=", Operator::less_equal, 0},
    {">", Operator::greater, 0},
    {">=", Operator::greater_equal, 0},
    {"in", Operator::in, 0},
    {"+", Operator::add, 1},
    {"-", Operator::subtract, 1},
    {"~", Operator::concatenate, 2},
    {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},
    {"//", Operator::floor_divide, 3},
    {"%", Operator::modulo, 3},
    {"**", Operator::power, 4},
});

std::optional<Operator> as_operator(const Lexeme& lexeme, int precedence) {
  if (lexeme.kind != Lexeme::Kind::symbol && lexeme.kind != Lexeme::Kind::name) return std::nullopt;
  for (const Spelling& spelling : spellings) {
    if (spelling.precedence == precedence && spelling.text == lexeme.text) return spelling.op;
  }
  return std::nullopt;
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  if (lexeme.kind != Lexeme::Kind::end) ++next_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view text, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol) && lexeme.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const Lexeme& ExpressionParser::expect(Lexeme::Kind kind, std::string_view description) {
  if (peek().kind != kind) unexpected(description);
  return take();
}

Text ExpressionParser::expect_name() {
  return Text(expect(Lexeme::Kind::name, "a name").text);
}

void ExpressionParser::unexpected(std::string_view expected) const {
  line_ = peek().line;
  if (peek().kind == Lexeme::Kind::end) refuse("expected {}, found the end of the template", expected);
  refuse("expected {}, found '{}'", expected, peek().text);
}

bool ExpressionParser::mentioned_since(size_t start, std::string_view name) const {
  for (size_t at = start; at < next_; ++at) {
    if (lexemes_[at].kind == Lexeme::Kind::name && lexemes_[at].text == name) return true;
  }
  return false;
}

Node ExpressionParser::make(Kind kind, Text name) const {
  return {.kind = kind, .line = line_, .name = std::move(name)};
}

Node ExpressionParser::make(Kind kind, Node first, Text name) const {
  Node node = make(kind, std::move(name));
  node.add(std::move(first));
  return node;
}

Node ExpressionParser::literal(Value value) const {
  return {.line = line_, .value = std::move(value)};
}

Node ExpressionParser::binary(Operator op, Node left, Node right) const {
  Node node = make(Kind::binary, std::move(left));
  node.op = op;
  node.add(std::move(right));
  return node;
}

Node ExpressionParser::parse_tuple(bool conditional) {
  const auto parse_item = [&] { return conditional ? parse_expression() : parse_logical(true); };
  Node first = parse_item();
  if (!sees(",")) return first;
  Node tuple = make(Kind::tuple, std::move(first));
  while (accept(",") && !sees(")") && peek().kind != Lexeme::Kind::end_tag &&
         peek().kind != Lexeme::Kind::end_output) {
    tuple.add(parse_item());
  }
  return tuple;
}

Node ExpressionParser::parse_expression() {
  const Level level(depth_, max_nesting);
  Node node = parse_logical(true);
  while (accept("if")) {
    Node choice = make(Kind::conditional, parse_logical(true));
    choice.add(std::move(node));
    choice.add(accept("else") ? parse_expression() : literal({}));
    node = std::move(choice);
  }
  return node;
}

Node ExpressionParser::parse_logical(bool disjunction) {
  const auto parse_operand = [&] { return disjunction ? parse_logical(false) : parse_not(); };
  Node node = parse_operand();
  while (accept(disjunction ? "or" : "and")) {
    node = make(disjunction ? Kind::logical_or : Kind::logical_and, std::move(node));
    node.add(parse_operand());
  }
  return node;
}

Node ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const Level level(depth_, max_nesting);
  return make(Kind::logical_not, parse_not());
}

Node ExpressionParser::parse_comparison() {
  Node left = parse_binary(comparison_precedence + 1);
  Node chain = make(Kind::chain);
  while (true) {
    const bool not_in = sees("in", 1) && accept("not");
    const auto op = as_operator(peek(), comparison_precedence);
    if (!op) break;
    take();
    chain.add(binary(not_in ? Operator::not_in : *op, std::exchange(left, {}),
                     parse_binary(comparison_precedence + 1)));
  }
  if (chain.children.empty()) return left;
  return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
}

Node ExpressionParser::parse_binary(int precedence) {
  if (precedence > highest_precedence) return parse_filters(parse_unary());
  Node node = parse_binary(precedence + 1);
  while (const auto op = as_operator(peek(), precedence)) {
    take();
    node = binary(*op, std::move(node), parse_binary(precedence + 1));
  }
  return node;
}

Node ExpressionParser::parse_unary() {
  if (!sees("-") && !sees("+")) return parse_postfix(parse_primary());
  const Level level(depth_, max_nesting);
  const int64_t sign = take().text == "-" ? -1 : 1;
  return binary(Operator::multiply, literal(sign), parse_unary());
}

Node ExpressionParser::parse_postfix(Node node) {
  while (true) {
    if (sees("(")) {
      node = make(Kind::call, std::move(node));
      parse_arguments(node);
    } else if (accept("[")) {
      node = parse_subscript(std::move(node));
    } else if (!accept(".")) {
      return node;
    } else if (peek().kind == Lexeme::Kind::integer) {
      node = make(Kind::item, std::move(node));
      node.add(parse_number());
    } else {
      node = make(Kind::attribute, std::move(node), expect_name());
    }
  }
}

Node ExpressionParser::parse_subscript(Node object) {
  Node node = make(Kind::item, std::move(object));
  node.add(sees(":") ? literal({}) : parse_tuple());
  if (sees(":")) {
    node.kind = Kind::slice;
    for (int part = 0; part < 2; ++part)
      node.add(accept(":") && !sees(":") && !sees("]") ? parse_expression() : literal({}));
  }
  expect("]");
  return node;
}

Node ExpressionParser::parse_filters(Node node) {
  while (true) {
    if (accept("|")) {
      node = parse_filter(std::move(node));
    } else if (accept("is")) {
      node = parse_test(std::move(node));
    } else if (sees("(")) {
      node = parse_postfix(std::move(node));
    } else {
      return node;
    }
  }
}

Node ExpressionParser::parse_filter(Node subject) {
  Node node = make(Kind::filter, std::move(subject), expect_name());
  if (sees("(")) parse_arguments(node);
  return node;
}

Node ExpressionParser::parse_test(Node subject) {
  const bool negated = accept("not");
  Node node = make(Kind::test, std::move(subject), expect_name());
  const bool starts_value = peek().kind >= Lexeme::Kind::name && peek().kind <= Lexeme::Kind::real;
  if (sees("(")) {
    parse_arguments(node);
  } else if ((starts_value || sees("[") || sees("{")) && !sees("else") && !sees("or") && !sees("and")) {
    node.add(parse_postfix(parse_primary()));
  }
  return negated ? make(Kind::logical_not, std::move(node)) : std::move(node);
}

void ExpressionParser::parse_arguments(Node& call) {
  expect("(");
  while (!sees(")")) {
    if (accept("*")) {
      call.add(make(Kind::spread, parse_expression()));
    } else if (accept("**")) {
      call.add(make(Kind::spread_keywords, parse_expression()));
    } else if (sees("=", 1)) {
      Text name = expect_name();
      take();
      call.add(make(Kind::keyword, parse_expression(), std::move(name)));
    } else {
      call.add(parse_expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
}

Node ExpressionParser::parse_primary() {
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(None());
  if (accept("[")) return parse_collection(Kind::list, "]");
  if (accept("{")) return parse_collection(Kind::dict, "}");
  if (accept("(")) {
    Node inner = sees(")") ? make(Kind::tuple) : parse_tuple();
    expect(")");
    return inner;
  }
  if (peek().kind == Lexeme::Kind::name) return make(Kind::variable, expect_name());
  if (peek().kind == Lexeme::Kind::integer || peek().kind == Lexeme::Kind::real) return parse_number();
  std::string text = expect(Lexeme::Kind::string, "an expression").text;
  while (peek().kind == Lexeme::Kind::string) text += take().text;
  return literal(Text::trusted(text));
}

Node ExpressionParser::parse_number() {
  const Lexeme& number = take();
  if (number.kind == Lexeme::Kind::real) {
    if (const auto real = parse_real(number.text)) return literal(*real);
  } else {
    const size_t prefix =
        number.text.size() > 1 ? std::string_view("box").find(static_cast<char>(number.text[1] | 0x20)) : 3;
    const int base = std::array{2, 8, 16, 10}.at(std::min<size_t>(prefix, 3));
    if (const auto integer = parse_integer(number.text, base)) return literal(*integer);
  }
  refuse("the number {} is malformed or does not fit 64 bits", number.text);
}

Node ExpressionParser::parse_collection(Kind kind, std::string_view closer) {
  Node node = make(kind);
  while (!sees(closer)) {
    node.add(parse_expression());
    if (kind == Kind::dict) {
      expect(":");
      node.add(parse_expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return node;
}

}  // namespace ingot::jinja
