// From a JSON Schema to the rule for its values, in the notations that models write.
#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/grammar.hpp"
#include "text/grammar/schema.hpp"
#include "text/grammar/string_rules.hpp"

namespace ingot::grammar {

struct Notation {
  enum class Kind {
    json,
    gemma,   // bare keys in sorted order, and strings without escapes between `quote`s
    xml,     // at the top, elements that hold bare strings or JSON
    python,  // at the top, `(key=value, ...)`. Values are JSON, with Python's words as well as its own.
  };

  /// The fixed parts of an element, by default Qwen's.
  struct Element {
    std::vector<Marker> before_key{Marker{"<parameter="}};
    std::vector<Marker> before_value{Marker{">\n"}};
    std::vector<Marker> after_value{Marker{"\n</parameter>\n"}};
    std::string_view value_end = "</parameter>";  // the tag that no value can hold
  };

  Kind kind = Kind::json;
  Marker quote{"\""};
  bool only_objects = false;  // as a call's arguments are
  Element element;
};

/// A trimmed rule. Every text of it is valid, and nearly every valid value has a text. Throws if the schema
/// is malformed, too complex, or has no value.
Node value_rule(Grammar& grammar, StringRules& strings, std::string_view schema, Strictness strictness,
                const Notation& notation);

}  // namespace ingot::grammar
