#pragma once

#include <optional>
#include <string>

#include "text/chat/dialect.hpp"
#include "text/jinja/evaluator.hpp"

namespace ingot {

/// The assistant's last message, which the reply is to carry on.
struct Continuation {
  std::string reasoning;
  std::string answer;
  bool in_reasoning = false;  // The message breaks off before its reasoning has ended.
};

/// With `continue_final_message`, removes that message, and sets the request to open a reply like it.
std::optional<Continuation> take_continuation(ChatRequest& request, const ChatDialect& dialect);

/// Writes the message after the opening of a reply, and returns where that leaves the model.
ReplyStart write_continuation(const Continuation& begun, const ChatDialect& dialect,
                              jinja::Rendering& prompt);

}  // namespace ingot
