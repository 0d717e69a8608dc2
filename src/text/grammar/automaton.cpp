#include "text/grammar/automaton.hpp"

#include <algorithm>
#include <unordered_map>

#include "text/utf8.hpp"

namespace ingot::grammar {

int Automaton::add_state(bool accepts) {
  if (states.size() == kMaxAutomatonStates) {
    fail(ErrorCode::invalid_argument, "too complex: a string's rules pass the limit of {} states",
         kMaxAutomatonStates);
  }
  states.push_back({.accepts = accepts});
  return static_cast<int>(states.size()) - 1;
}

void Automaton::add_move(int from, CharRange chars, int to) {
  std::vector<Move>& moves = states[from].moves;
  if (!moves.empty() && moves.back().to == to && moves.back().chars.high + 1 == chars.low) {
    moves.back().chars.high = chars.high;
  } else {
    moves.push_back({chars, to});
  }
}

bool Automaton::accepts(std::string_view text) const {
  int state = 0;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t letter = next_code_point(text, offset);
    const std::vector<Move>& moves = states[state].moves;
    const auto move = std::partition_point(moves.begin(), moves.end(),
                                           [&](const Move& m) { return m.chars.high < letter; });
    if (move == moves.end() || move->chars.low > letter) return false;
    state = move->to;
  }
  return states[state].accepts;
}

std::vector<int> Automaton::distances() const {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> distance(states.size(), kUnbounded);
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(states); ++state) {
    for (const Move& move : states[state].moves) sources[move.to].push_back(state);
    if (!states[state].accepts) continue;
    distance[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distance[source] != kUnbounded) continue;
      distance[source] = distance[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distance;
}

Automaton of_length(int min, int max) {
  Automaton automaton;
  const int last = max == kUnbounded ? min : max;
  for (int length = 0; length <= last; ++length) {
    automaton.add_state(length >= min);
    if (length == max) break;
    const int to = std::min(length + 1, last);
    automaton.add_move(length, {0, 0xD7FF}, to);
    automaton.add_move(length, {0xE000, kLastChar}, to);
  }
  return automaton;
}

Automaton one_of(std::vector<std::string> texts) {
  std::sort(texts.begin(), texts.end());  // UTF-8 sorts as its characters do
  Automaton automaton;
  automaton.add_state(false);
  for (const std::string& text : texts) {
    int state = 0;
    for (size_t offset = 0; offset < text.size();) {
      const char32_t letter = next_code_point(text, offset);
      if (automaton.states[state].moves.empty() || automaton.states[state].moves.back().chars.low != letter) {
        automaton.add_move(state, {letter, letter}, automaton.add_state(false));
      }
      state = automaton.states[state].moves.back().to;
    }
    automaton.states[state].accepts = true;
  }
  return automaton;
}

Automaton intersect(const Automaton& a, const Automaton& b, Work& work) {
  for (const Automaton* given : {&a, &b}) {  // for making them
    for (const Automaton::State& state : given->states) work.spend(2 + state.moves.size() / 4);
  }
  Automaton both;
  std::vector<std::pair<int, int>> pairs;
  std::unordered_map<int64_t, int> index;
  const auto state_of = [&](int i, int j) {
    const auto [found, added] = index.try_emplace(int64_t{i} << 32 | j, static_cast<int>(pairs.size()));
    if (added) {
      both.add_state(a.states[i].accepts && b.states[j].accepts);
      pairs.emplace_back(i, j);
    }
    return found->second;
  };
  state_of(0, 0);
  for (int state = 0; state < std::ssize(pairs); ++state) {
    const auto& left = a.states[pairs[state].first].moves;
    const auto& right = b.states[pairs[state].second].moves;
    work.spend(8 + 2 * (left.size() + right.size()));
    for (auto l = left.begin(), r = right.begin(); l != left.end() && r != right.end();) {
      const CharRange shared{std::max(l->chars.low, r->chars.low), std::min(l->chars.high, r->chars.high)};
      if (shared.low <= shared.high) both.add_move(state, shared, state_of(l->to, r->to));
      ++(l->chars.high < r->chars.high ? l : r);
    }
  }
  return both;
}

Automaton complement(const Automaton& automaton) {
  Automaton rest;
  const int sink = static_cast<int>(automaton.states.size());
  for (const Automaton::State& state : automaton.states) {
    const int from = rest.add_state(!state.accepts);
    char32_t next = 0;
    for (const Automaton::Move& move : state.moves) {
      if (move.chars.low > next) rest.add_move(from, {next, move.chars.low - 1}, sink);
      rest.add_move(from, move.chars, move.to);
      next = move.chars.high + 1;
    }
    if (next <= kLastChar) rest.add_move(from, {next, kLastChar}, sink);
  }
  rest.add_move(rest.add_state(true), {0, kLastChar}, sink);
  return rest;
}

}  // namespace ingot::grammar
