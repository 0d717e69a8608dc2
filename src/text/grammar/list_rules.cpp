#include "text/grammar/list_rules.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

class ListWriter {
 public:
  ListWriter(Grammar& grammar, const ListStyle& style)
      : grammar_(grammar), style_(style), close_(grammar.text(style.close, kReturn)) {}

  Node close() const { return close_; }

  /// Counts a member, if there is room for it.
  Node member(Node rule, Node next) const { return guard(Edge::Kind::count, grammar_.call(rule, next)); }

  /// The separator too needs room for a member, or nothing could follow it.
  Node separated(Node next) const {
    if (style_.separator.empty()) return next;
    return guard(Edge::Kind::below, grammar_.text(style_.separator, grammar_.maybe_space(next)));
  }

  /// After a member: any number of further ones.
  Node repeat(Node rule) const {
    const Node loop = grammar_.choice({close_});
    grammar_.link(loop, separated(member(rule, loop)));
    return loop;
  }

 private:
  Node guard(Edge::Kind kind, Node next) const {
    return style_.max == kUnbounded ? next : grammar_.add({.kind = kind, .value = style_.max, .to = next});
  }

  Grammar& grammar_;
  const ListStyle& style_;
  Node close_;
};

Node separate(Grammar& grammar, std::string_view separator, Node next) {
  return separator.empty() ? next : grammar.padding(separator, grammar.maybe_space(next));
}

/// A node that is live if at least `count` of `rules` are.
Node at_least(Grammar& grammar, std::span<const Node> rules, int count) {
  if (count > std::ssize(rules)) return kDead;
  std::vector<Node> reached(count + 1, kDead);
  reached[0] = kReturn;
  for (const Node rule : rules) {
    for (int i = count; i > 0; --i)
      reached[i] = grammar.choice({reached[i], grammar.call(rule, reached[i - 1])});
  }
  return reached[count];
}

}  // namespace

Node sequence_rule(Grammar& grammar, const ListStyle& style, std::span<const Node> prefix, Node item) {
  const ListWriter list(grammar, style);
  Node node = list.repeat(item);
  for (int i = std::max({static_cast<int>(prefix.size()), style.min, 1}); i-- > 0;) {
    const Node member = list.member(i < std::ssize(prefix) ? prefix[i] : item, node);
    node = grammar.choice({i > 0 ? list.separated(member) : member, i >= style.min ? list.close() : kDead});
  }
  return grammar.text(style.open, node);
}

Node selection_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members, Node other,
                    bool distinct) {
  using Kind = Edge::Kind;
  const auto edge = [&](Kind kind, int32_t value, Node to) {
    return grammar.add({.kind = kind, .value = value, .to = to});
  };
  std::vector<Node> required;
  std::vector<Node> optional;
  for (const Member& member : members) (member.required ? required : optional).push_back(member.rule);

  const Node listed = grammar.add();
  for (int32_t i = 0; i < std::ssize(optional); ++i) {
    const Node noted = grammar.call(optional[i], edge(Kind::note, i, kReturn));
    grammar.link(listed, {.kind = Kind::unnoted, .value = i, .to = noted});
  }
  // A rule for one member that is not required. Its separator is read only if such a member is left.
  const auto extra_rule = [&](std::string_view separator) {
    const Node unlisted = separate(grammar, separator, grammar.call(other, kReturn));
    return grammar.choice({edge(Kind::any_left, listed, separate(grammar, separator, listed)),
                           distinct ? edge(Kind::open_text, 0, unlisted) : unlisted});
  };
  const int owed = static_cast<int>(required.size());
  const auto extra = [&](Node rule, Node next) {
    const Node taken = edge(Kind::lend, rule, next);
    return style.max == kUnbounded ? taken : edge(Kind::count, style.max - owed, taken);
  };

  const int least = std::max(style.min - owed, 0);
  const Node later = extra_rule(style.separator);
  // `start` is all that is still required, and `place` the same after some member.
  Node start = edge(Kind::enough, least, grammar.text(style.close, kReturn));
  Node place = grammar.choice({start});
  grammar.link(place, extra(later, place));
  for (size_t i = required.size(); i-- > 0;) {
    start = grammar.call(required[i], place);
    place = grammar.choice({separate(grammar, style.separator, start)});
    grammar.link(place, extra(later, place));
  }
  const Node possible = grammar.choice({at_least(grammar, optional, least), distinct ? other : kDead});
  return grammar.text(style.open,
                      edge(Kind::given, possible, grammar.choice({start, extra(extra_rule(""), place)})));
}

Node ordered_rule(Grammar& grammar, const ListStyle& style, std::span<const Member> members) {
  Node start = grammar.text(style.close, kReturn);
  Node place = start;  // after some member
  for (size_t i = members.size(); i-- > 0;) {
    const Node taken = grammar.call(members[i].rule, place);
    const Node separated = grammar.text(style.separator, grammar.maybe_space(taken));
    start = grammar.choice({taken, members[i].required ? kDead : start});
    place = grammar.choice({separated, members[i].required ? kDead : place});
  }
  return grammar.text(style.open, start);
}

}  // namespace ingot::grammar
