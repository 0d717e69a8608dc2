// Sets of strings, as deterministic automata over Unicode characters.
#pragma once

#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/char_set.hpp"
#include "text/grammar/limits.hpp"

namespace ingot::grammar {

constexpr int kUnbounded = std::numeric_limits<int>::max();

struct Automaton {
  struct Move {
    CharRange chars;
    int to = 0;
  };
  struct State {
    std::vector<Move> moves;  // ascending and disjoint
    bool accepts = false;
  };

  std::vector<State> states;  // it starts in the first

  /// Throws past `kMaxAutomatonStates`.
  int add_state(bool accepts);
  /// `chars` follow those of the state's other moves.
  void add_move(int from, CharRange chars, int to);
  bool accepts(std::string_view text) const;
  /// For each state, the fewest characters to an accepting one, or `kUnbounded`.
  std::vector<int> distances() const;
};

/// All strings of these many characters. Surrogates are not characters.
Automaton of_length(int min, int max = kUnbounded);
Automaton one_of(std::vector<std::string> texts);
Automaton intersect(const Automaton& a, const Automaton& b, Work& work);
Automaton complement(const Automaton& automaton);

}  // namespace ingot::grammar
