#pragma once

#include <vector>

#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace ingot::jinja {

/// A node of a template's syntax tree. Each kind's comment lists its children.
struct Node {
  enum class Kind {
    // Expressions.
    literal,      // none: `value`
    variable,     // none: `name`
    list,         // items...
    tuple,        // items...
    dict,         // key, value, ...
    attribute,    // object; `name`
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments...
    filter,       // subject, arguments...; `name`
    test,         // subject, arguments...; `name`
    binary,       // left, right; `op`
    chain,        // the comparisons of `a < b < c`, of which all but the first lack their left side
    logical_not,  // operand
    logical_and,  // left, right
    logical_or,   // left, right
    conditional,  // condition, if true, if false
    capture,      // a block, whose output is the value
    macro,        // body, parameters...; `name`

    // Among arguments and parameters.
    keyword,          // value or default; `name`
    spread,           // `*list`, or the parameter `varargs`
    spread_keywords,  // `**dict`, or the parameter `kwargs`

    // Statements.
    block,   // statements...
    output,  // value
    branch,  // condition, block, ..., and perhaps a last block for `else`
    loop,    // target, items, condition, body, else; `value` is true if it is recursive
    assign,  // target, value
    with,    // block, assignments...
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::literal;
  Operator op = Operator::add;
  int line = 0;
  int height = 1;
  Text name;
  Value value;
  std::vector<Node> children;

  const Node& operator[](size_t index) const { return children[index]; }
  /// Appends a child, and bounds the height of the tree.
  Node& add(Node child) {
    if (child.height >= height) height = child.height + 1;
    if (height > max_syntax_depth) refuse("nesting passes the limit of {} levels", max_syntax_depth);
    children.push_back(std::move(child));
    return *this;
  }
};

}  // namespace ingot::jinja
