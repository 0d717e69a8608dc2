// The tools, calls and results that a template cannot show, written into the text of messages.
#pragma once

#include <vector>

#include "text/chat/message.hpp"
#include "text/reply/syntax.hpp"

namespace ingot {

/// Adds to the system message the tools, and how to call one.
void describe_tools(Messages& messages, const std::vector<jinja::Value>& tools, CallSyntax syntax);
/// Gives the system message the member `tools`, with their JSON, which is where Phi's template looks.
void attach_tools(Messages& messages, const std::vector<jinja::Value>& tools);
/// Moves a message's calls into its text. The syntax is Hermes, LFM2's, Phi's or DeepSeek's.
void write_calls(jinja::Value& message, const ReplySyntax& syntax);
/// A run of results becomes one message of the user's, with the message that follows it if that is the
/// user's.
Messages write_results(const Messages& messages);

}  // namespace ingot
