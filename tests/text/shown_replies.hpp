// Replies, parsed and shown in one line for a test to compare.
#pragma once

#include <fmt/format.h>

#include "text/replies.hpp"

namespace ingot {

constexpr bool kCut = false;

inline ReplyForm form_of(CallSyntax calls, ReplyStart start = ReplyStart::before_reasoning) {
  ReplyForm form{.syntax = syntax_of(calls, start)};
  form.tools = {{.name = "f",
                 .parameters = R"({"$defs": {"count": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}},
    "properties": {"s": {"type": "string"}, "t": {"enum": ["1", "true"]}, "n": {"$ref": "#/$defs/count"},
      "x": {"type": "number"}, "b": {"type": "boolean"}, "a": {"type": "array"}, "o": {"type": "object"},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "either": {"type": ["string", "integer"]},
      "loop": {"$ref": "#/$defs/loop"}}})"},
                {.name = "g"},
                {.name = "strict", .strict = true}};
  return form;
}

/// Reasoning in «», text in ‹›, and a call as its name and arguments.
inline std::string show(const std::vector<ReplyPiece>& pieces) {
  std::string shown;
  for (const auto& [kind, text] : pieces) {
    if (kind == ReplyPiece::Kind::reasoning) shown += "«" + text + "»";
    if (kind == ReplyPiece::Kind::text) shown += "‹" + text + "›";
    if (kind == ReplyPiece::Kind::call || kind == ReplyPiece::Kind::arguments) shown += text;
  }
  return shown;
}

/// Parses the text whole, split at every byte, and a byte at a time, and expects one result.
inline std::string read(const ReplyForm& form, std::string_view text, bool turn_ended = true) {
  std::string whole = show(parse(form, text, 0, 1, turn_ended));
  for (size_t split = 0; split <= text.size(); ++split) {
    const std::string result = show(parse(form, text, split, text.size(), turn_ended));
    if (result != whole) return fmt::format("split at {}: {}, but by bytes: {}", split, result, whole);
  }
  return whole;
}

inline std::string read(CallSyntax calls, std::string_view text, bool turn_ended = true) {
  return read(form_of(calls), text, turn_ended);
}

}  // namespace ingot
