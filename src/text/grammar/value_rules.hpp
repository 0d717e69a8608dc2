// From a JSON Schema to the rule for its values, in the notations that models write.
#pragma once

#include <string_view>

#include "text/grammar/grammar.hpp"
#include "text/grammar/schema.hpp"
#include "text/grammar/string_rules.hpp"

namespace ingot::grammar {

struct Notation {
  enum class Kind {
    json,
    gemma,  // bare keys in sorted order, and strings without escapes between `quote`s
    xml,    // at the top, `<parameter=key>` elements that hold bare strings or JSON
  };

  Kind kind = Kind::json;
  Marker quote{"\""};
  bool only_objects = false;  // as a call's arguments are
};

/// A trimmed rule. Every text of it is valid, and nearly every valid value has a text. Throws if the schema
/// is malformed, too complex, or has no value.
Node value_rule(Grammar& grammar, StringRules& strings, std::string_view schema, Strictness strictness,
                const Notation& notation);

}  // namespace ingot::grammar
