#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace ingot::jinja {

/// Reads lexemes, and expressions from them, by Jinja's grammar.
class ExpressionParser {
 public:
  /// `line` follows the work, so that it tells where an error arose.
  ExpressionParser(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {}

 protected:
  /// Levels of brackets or tags. Each takes up to 6 kB of a stack that may have 512 KiB.
  static constexpr int max_nesting = 48;

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  /// Whether this name or symbol comes next.
  bool sees(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view description);
  Text expect_name();
  [[noreturn]] void unexpected(std::string_view expected) const;

  Node make(Node::Kind kind, Text name = {}) const;
  Node make(Node::Kind kind, Node first, Text name = {}) const;
  Node literal(Value value) const;

  Node parse_expression();
  /// An expression, or several as a tuple. Without `conditional`, an `if` ends it.
  Node parse_tuple(bool conditional = true);
  /// A filter's name and arguments.
  Node parse_filter(Node subject);

  size_t position() const { return next_; }
  /// Whether this name stands among the lexemes read since `start`.
  bool mentioned_since(size_t start, std::string_view name) const;
  int& depth() { return depth_; }

 private:
  Node parse_logical(bool disjunction);
  Node parse_not();
  Node parse_comparison();
  Node parse_binary(int precedence);
  Node parse_unary();
  Node parse_postfix(Node node);
  Node parse_subscript(Node object);
  Node parse_filters(Node node);
  Node parse_test(Node subject);
  void parse_arguments(Node& call);
  Node parse_primary();
  Node parse_number();
  Node parse_collection(Node::Kind kind, std::string_view closer);
  Node binary(Operator op, Node left, Node right) const;

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace ingot::jinja
