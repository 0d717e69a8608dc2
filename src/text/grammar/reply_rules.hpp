// The grammar of a whole reply: its reasoning, and then its answer or its calls.
#pragma once

#include <functional>
#include <span>

#include "ingot/generation.hpp"
#include "text/grammar/grammar.hpp"
#include "text/reply/syntax.hpp"

namespace ingot::grammar {

/// What the options ask of a reply.
struct Demands {
  Demands(const ReplySyntax& syntax, std::span<const Tool> tools, const GenerateOptions& options);

  bool schema;
  bool budget;
  bool bans_calls;
  bool offers_calls;
  bool binds_calls;  // those that are offered

  bool any() const { return schema || budget || bans_calls || binds_calls; }
};

/// Gives the token of a spelling, or -1.
using FindToken = std::function<Token(std::string_view)>;

/// Adds the reply to `grammar`, trims that, and gives the first node.
Node add_reply(Grammar& grammar, const ReplySyntax& syntax, std::span<const Tool> tools,
               const GenerateOptions& options, const FindToken& find_token);

}  // namespace ingot::grammar
