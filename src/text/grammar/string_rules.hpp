#pragma once

#include <map>
#include <utility>

#include "text/grammar/automaton.hpp"
#include "text/grammar/grammar.hpp"

namespace ingot::grammar {

/// How the characters of a string are written. They are always valid UTF-8.
enum class Escaping {
  none,
  json,
  least,  // JSON's, only where it must be, so that a string has one spelling
};

/// Turns automata over characters into rules over bytes.
class StringRules {
 public:
  explicit StringRules(Grammar& grammar) : grammar_(grammar) {}

  /// A rule for those of `strings` that have `min` to `max` characters, without quotes.
  Node rule(const Automaton& strings, int min, int max, Escaping escaping);

 private:
  Node char_rule(const CharSet& chars, Escaping escaping);
  void add_ascii(Node from, const CharSet& chars, Escaping escaping);
  void add_escapes(Node from, const CharSet& chars);

  Grammar& grammar_;
  std::map<std::pair<CharSet, Escaping>, Node> char_rules_;
};

}  // namespace ingot::grammar
