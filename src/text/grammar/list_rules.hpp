// Rules for what stands between the brackets of arrays and objects. Their members are rules too.
#pragma once

#include <span>
#include <string_view>

#include "text/grammar/automaton.hpp"
#include "text/grammar/grammar.hpp"

namespace ingot::grammar {

struct ListStyle {
  std::string_view open;
  std::string_view separator;  // one space may follow it
  std::string_view close;
  int min = 0;  // members
  int max = kUnbounded;
};

/// As many of `prefix` as there is room for, and then `item` again and again.
Node sequence_rule(Grammar& grammar, const ListStyle& style, std::span<const Node> prefix, Node item);

struct Member {
  Node rule = kDead;
  bool required = false;
};

/// The required `members` in their order. Anywhere among them come the optional ones, each at most once, and
/// `other` again and again. If that is `distinct`, it passes a `close_text` edge, and no two have the same
/// text up to there. Otherwise it does not count towards the least number.
Node selection_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members, Node other,
                    bool distinct);

/// Some of `members` in their order, so that each selection has one spelling. The style has no bounds.
Node ordered_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members);

}  // namespace ingot::grammar
