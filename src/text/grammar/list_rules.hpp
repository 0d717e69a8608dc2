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

/// Some of `members` in their order, and then `other` again and again. Those may repeat a key, so together
/// they count as one towards the least number.
Node selection_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members, Node other);

}  // namespace ingot::grammar
