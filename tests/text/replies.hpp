// What the tests of replies share.
#pragma once

#include <string_view>
#include <vector>

#include "text/reply/parser.hpp"

namespace ingot {

/// Counts the syntaxes from `0`, through the digits and the characters after them.
inline CallSyntax numbered_syntax(char digit) {
  constexpr int kSyntaxes = static_cast<int>(CallSyntax::deepseek_v31) + 1;
  return static_cast<CallSyntax>(static_cast<uint8_t>(digit - '0') % kSyntaxes);
}

/// With the markers of the family's reasoning.
inline ReplySyntax syntax_of(CallSyntax calls, ReplyStart start = ReplyStart::before_reasoning) {
  if (calls == CallSyntax::gemma4) return {calls, "<|channel>thought", "<channel|>", start};
  if (calls == CallSyntax::harmony) return {calls, "<|channel|>analysis<|message|>", "<|end|>", start};
  return {calls, "<think>", "</think>", start};
}

/// Joins pieces that go on from each other.
inline void append(std::vector<ReplyPiece>& all, const std::vector<ReplyPiece>& more) {
  for (const ReplyPiece& piece : more) {
    if (all.empty() || all.back().kind != piece.kind || piece.kind == ReplyPiece::Kind::call) {
      all.push_back({piece.kind, {}});
    }
    all.back().text += piece.text;
  }
}

/// Pushes the `first` bytes of the text, and then `stride` at a time.
inline std::vector<ReplyPiece> parse(const ReplyForm& form, std::string_view text, size_t first,
                                     size_t stride, bool turn_ended) {
  ReplyParser parser(form);
  std::vector<ReplyPiece> pieces;
  append(pieces, parser.push(text.substr(0, first)));
  for (size_t at = first; at < text.size(); at += stride)
    append(pieces, parser.push(text.substr(at, stride)));
  append(pieces, parser.finish(turn_ended));
  return pieces;
}

}  // namespace ingot
