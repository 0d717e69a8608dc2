#include "text/grammar/list_rules.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

class ListWriter {
 public:
  ListWriter(Grammar& grammar, const ListStyle& style)
      : grammar_(grammar), style_(style), close_(grammar.text(style.close, kReturn)) {}

  Node close() const { return close_; }

  /// Counts a member, if there is room for it and for `owed` more.
  Node member(Node rule, int owed, Node next) const {
    return guard(Edge::Kind::count, owed, grammar_.call(rule, next));
  }

  /// The separator too needs room for a member, or nothing could follow it.
  Node separated(Node next) const {
    if (style_.separator.empty()) return next;
    return guard(Edge::Kind::below, 0, grammar_.text(style_.separator, grammar_.maybe(" ", next)));
  }

  /// After a member: any number of further ones.
  Node repeat(Node rule) const {
    const Node loop = grammar_.choice({close_});
    grammar_.link(loop, separated(member(rule, 0, loop)));
    return loop;
  }

 private:
  Node guard(Edge::Kind kind, int owed, Node next) const {
    return style_.max == kUnbounded ? next
                                    : grammar_.add({.kind = kind, .value = style_.max - owed, .to = next});
  }

  Grammar& grammar_;
  const ListStyle& style_;
  Node close_;
};

}  // namespace

Node sequence_rule(Grammar& grammar, const ListStyle& style, std::span<const Node> prefix, Node item) {
  const ListWriter list(grammar, style);
  Node node = list.repeat(item);
  for (int i = std::max({static_cast<int>(prefix.size()), style.min, 1}); i-- > 0;) {
    const Node member = list.member(i < std::ssize(prefix) ? prefix[i] : item, 0, node);
    node = grammar.choice({i > 0 ? list.separated(member) : member, i >= style.min ? list.close() : kDead});
  }
  return grammar.text(style.open, node);
}

Node selection_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members, Node other) {
  if (style.min > std::ssize(members) + 1) return kDead;
  const ListWriter list(grammar, style);
  // For each count of the members before, as far as it matters: what follows them, and what follows their
  // separator.
  const int most = std::max(style.min, 1);
  std::vector<Node> after(most + 1);
  std::vector<Node> next(most + 1);
  int owed = 0;
  const auto finish_place = [&] {
    for (int count = 0; count <= most; ++count) {
      const bool may_close = owed == 0 && count >= style.min;
      after[count] = grammar.choice(
          {count > 0 ? list.separated(next[count]) : next[count], may_close ? list.close() : kDead});
    }
  };
  const Node others = list.member(other, 0, list.repeat(other));
  for (int count = 0; count <= most; ++count) next[count] = count + 1 >= style.min ? others : kDead;
  finish_place();
  for (size_t i = members.size(); i-- > 0;) {
    for (int count = 0; count <= most; ++count) {
      const Node taken = list.member(members[i].rule, owed, after[std::min(count + 1, most)]);
      next[count] = members[i].required ? taken : grammar.choice({taken, next[count]});
    }
    owed += members[i].required ? 1 : 0;
    finish_place();
  }
  return grammar.text(style.open, after[0]);
}

}  // namespace ingot::grammar
