// The grammar of a whole reply: its reasoning, and then its answer or its calls.
#pragma once

#include <functional>
#include <span>

#include "ingot/generation.hpp"
#include "text/grammar/grammar.hpp"
#include "text/reply/syntax.hpp"

namespace ingot::grammar {

/// Whether the options hold the answer to a schema, a choice or a regular expression.
inline bool binds_answer(const GenerateOptions& options) {
  return options.json_schema || !options.choice.empty() || options.regex;
}

/// What the options ask of a reply.
struct Demands {
  Demands(const ReplySyntax& syntax, std::span<const Tool> tools, const GenerateOptions& options);

  bool answer;
  bool budget;
  bool bans_calls;
  bool offers_calls;
  bool binds_calls;  // those that are offered

  bool any() const { return answer || budget || bans_calls || binds_calls; }
};

/// Gives the token of a spelling, or -1.
using FindToken = std::function<Token(std::string_view)>;

/// Adds the reply to `grammar`, trims that, and gives the first node.
Node add_reply(Grammar& grammar, const ReplySyntax& syntax, std::span<const Tool> tools,
               const GenerateOptions& options, const FindToken& find_token);

}  // namespace ingot::grammar
