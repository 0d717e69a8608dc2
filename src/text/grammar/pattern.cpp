#include "text/grammar/pattern.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace ingot::grammar {
namespace {

using Kind = Expression::Kind;

/// Makes a nondeterministic automaton of an expression, and from its sets of nodes a deterministic one.
class Determinizer {
 public:
  Determinizer(const Expression& expression, bool anchored, Work& work) : work_(work) {
    nodes_.push_back({.kind = Kind::chars, .chars = &everything_, .next = {kMatched}});
    first_ = build(expression, kMatched);
    if (anchored) return;
    const int loop = add({.next = {first_}});
    const int skip = add({.kind = Kind::chars, .chars = &everything_, .next = {loop}});
    nodes_[loop].next.push_back(skip);
    first_ = loop;
  }

  Automaton run() {
    visits_.assign(nodes_.size(), 0);
    add_state(close({first_}, /*at_start=*/true, /*at_end=*/false), /*at_start=*/true);
    for (int state = 0; state < std::ssize(sets_); ++state) add_moves(state);
    return std::move(automaton_);
  }

 private:
  struct Node {
    Kind kind = Kind::choice;  // or chars, start or end
    const CharSet* chars = nullptr;
    std::vector<int> next;
  };
  static constexpr int kMatched = 0;

  int add(Node node) {
    work_.spend(16);
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int build(const Expression& expression, int next) {
    work_.spend(1);
    switch (expression.kind) {
      case Kind::sequence:
        for (size_t i = expression.parts.size(); i-- > 0;) next = build(expression.parts[i], next);
        return next;
      case Kind::choice: {
        Node choice;
        for (const Expression& part : expression.parts) choice.next.push_back(build(part, next));
        return add(std::move(choice));
      }
      case Kind::repeat:
        return build_repeat(expression, next);
      case Kind::lookahead:
      case Kind::negative_lookahead:
        fail(ErrorCode::invalid_argument, "lookahead is supported only right after a leading ^");
      default:
        return add({.kind = expression.kind, .chars = &expression.chars, .next = {next}});
    }
  }

  int build_repeat(const Expression& repeat, int next) {
    int node = next;
    if (repeat.max == kUnbounded) {
      node = add({.next = {next}});
      const int body = build(repeat.parts[0], node);
      nodes_[node].next.push_back(body);
    } else {
      for (int i = repeat.min; i < repeat.max; ++i)
        node = add({.next = {build(repeat.parts[0], node), next}});
    }
    for (int i = 0; i < repeat.min; ++i) node = build(repeat.parts[0], node);
    return node;
  }

  /// The nodes that wait for a character or for the end. After a match, the others no longer matter.
  std::vector<int> close(std::vector<int> open, bool at_start, bool at_end) {
    std::vector<int> waiting;
    ++visit_;
    while (!open.empty()) {
      const int id = open.back();
      open.pop_back();
      work_.spend(1);
      if (id == kMatched) return {kMatched};
      if (std::exchange(visits_[id], visit_) == visit_) continue;
      const Node& node = nodes_[id];
      if (node.kind == Kind::chars || (node.kind == Kind::end && !at_end)) {
        waiting.push_back(id);
      } else if (node.kind != Kind::start || at_start) {
        open.insert(open.end(), node.next.begin(), node.next.end());
      }
    }
    std::sort(waiting.begin(), waiting.end());
    return waiting;
  }

  int add_state(const std::vector<int>& set, bool at_start) {
    sets_.push_back(set);
    return automaton_.add_state(close(set, at_start, /*at_end=*/true) == std::vector{kMatched});
  }

  void add_moves(int state) {
    std::vector<int> readers = sets_[state];
    std::erase_if(readers, [&](int id) { return nodes_[id].kind != Kind::chars; });
    std::vector<char32_t> cuts;
    for (const int id : readers) {
      for (const CharRange& range : *nodes_[id].chars) cuts.insert(cuts.end(), {range.low, range.high + 1});
    }
    work_.spend(cuts.size());
    std::sort(cuts.begin(), cuts.end());
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      work_.spend(4 + readers.size());
      std::vector<int> moved;
      for (const int id : readers) {
        if (contains(*nodes_[id].chars, cuts[i])) moved.push_back(nodes_[id].next[0]);
      }
      const std::vector<int> set = close(std::move(moved), /*at_start=*/false, /*at_end=*/false);
      if (set.empty()) continue;
      const auto [found, added] = index_.try_emplace(set);
      if (added) found->second = add_state(set, /*at_start=*/false);
      automaton_.add_move(state, {cuts[i], cuts[i + 1] - 1}, found->second);
    }
  }

  Work& work_;
  const CharSet everything_{{0, kLastChar}};
  std::vector<Node> nodes_;
  int first_ = 0;
  std::vector<int> visits_;  // for each node, the last `close` that met it
  int visit_ = 0;
  std::vector<std::vector<int>> sets_;  // for each state
  std::map<std::vector<int>, int> index_;
  Automaton automaton_;
};

Automaton compile_expression(Expression whole, Work& work) {
  std::vector<Expression>& parts = whole.parts[0].parts;
  const bool anchored = whole.parts.size() == 1 && !parts.empty() && parts[0].kind == Kind::start;
  std::vector<Automaton> conditions;
  for (size_t i = 1; anchored && i < parts.size(); ++i) {
    const Kind kind = parts[i].kind;
    if (kind != Kind::lookahead && kind != Kind::negative_lookahead) break;
    const Automaton ahead = Determinizer(parts[i].parts[0], /*anchored=*/true, work).run();
    conditions.push_back(kind == Kind::lookahead ? ahead : complement(ahead));
    parts[i] = Expression();
  }
  Automaton automaton = Determinizer(whole, anchored, work).run();
  for (const Automaton& condition : conditions) automaton = intersect(automaton, condition, work);
  return automaton;
}

}  // namespace

Automaton compile_pattern(std::string_view pattern, Work& work, Reading reading) {
  return compile_expression(parse_pattern(pattern, reading, work), work);
}

Automaton compile_whole_pattern(std::string_view pattern, Work& work) {
  Expression whole = parse_pattern(pattern, Reading::narrow, work);
  for (Expression& sequence : whole.parts) {
    std::vector<Expression>& parts = sequence.parts;
    if (parts.empty() || parts[0].kind != Kind::start) parts.insert(parts.begin(), {.kind = Kind::start});
    parts.push_back({.kind = Kind::end});
  }
  return compile_expression(std::move(whole), work);
}

}  // namespace ingot::grammar
