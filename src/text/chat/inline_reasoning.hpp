// Reasoning that a client has left in the assistant's text, and markers that the text only quotes.
#pragma once

#include "text/jinja/text.hpp"
#include "text/reply/syntax.hpp"

namespace ingot {

/// How many bytes at the start of `text` are reasoning, with its markers. Where the prompt opens the
/// reasoning, clients have only the closing marker, which then counts if it begins or ends a line, and the
/// message has no other reasoning.
size_t inline_reasoning_bytes(std::string_view text, std::string_view open, std::string_view close,
                              bool has_other_reasoning);

/// Templates cut the assistant's text wherever it spells a marker of reasoning. This disguises the markers in
/// `text` from them, at the same length.
jinja::Text hide_quoted_markers(jinja::Text text, const ReplySyntax& syntax);
/// Undoes that in a rendered prompt, where they are then ordinary text.
void restore_quoted_markers(std::string& prompt, const ReplySyntax& syntax);

}  // namespace ingot
