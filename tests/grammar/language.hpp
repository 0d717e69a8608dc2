#pragma once

#include <string>
#include <string_view>

#include "text/grammar/recognizer.hpp"
#include "text/grammar/value_rules.hpp"

namespace ingot::grammar {

/// The texts that are generated for a schema.
struct Language {
  explicit Language(std::string_view schema, Strictness strictness = Strictness::refuse,
                    const Notation& notation = {}) {
    StringRules strings(grammar);
    start = grammar.call(value_rule(grammar, strings, schema, strictness, notation), kEnd);
  }

  Recognizer::State after(std::string_view text) {
    Recognizer::State state = recognizer.start(start);
    for (const char byte : text) state = recognizer.next(state, byte);
    return state;
  }
  bool has(std::string_view text) { return recognizer.may_end(after(text)); }
  bool has_prefix(std::string_view text) { return after(text) != Recognizer::kRejected; }

  Grammar grammar;
  Node start = kDead;
  Recognizer recognizer{grammar};
};

}  // namespace ingot::grammar
