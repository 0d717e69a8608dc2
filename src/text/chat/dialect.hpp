#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "text/chat/request.hpp"
#include "text/reply/syntax.hpp"

namespace ingot {

/// The forms of content that a template renders for one role.
struct ContentForms {
  bool text = true;
  bool parts = false;
  bool images = false;
};

/// What a template can render, and how its model replies. The defaults leave a chat as it is.
struct ChatDialect {
  std::map<std::string, ContentForms, std::less<>> roles;  // A role that is missing takes text.
  bool developer_role = true;                              // Or else such messages are the system's.
  bool system_role = true;                                 // Or else instructions go into a user's message.
  bool later_instructions = true;   // System messages may stand anywhere, not only first.
  bool system_in_tool_loop = true;  // Or else it is lost unless a user has the last word.

  bool shows_tools = true;       // In a call syntax that ingot reads.
  bool shows_calls = true;       // Likewise.
  bool parallel_calls = true;    // Or else it takes one call a message.
  bool parsed_arguments = true;  // Or else calls keep their JSON string.
  bool long_call_ids = true;     // Or else they have nine letters and digits.
  bool needs_description = false;

  std::string reasoning_field;  // Of a message. Empty if the template reads none.
  std::string thinking_switch;  // A variable, such as `enable_thinking`. Empty if there is none.
  bool thinks_by_default = false;
  bool effort_levels = false;  // It reads `reasoning_effort`.
  ReplySyntax syntax;          // All but its `start`.

  bool can_reason() const {
    return !syntax.reasoning_open.empty() || !thinking_switch.empty() || effort_levels;
  }
  ContentForms forms_of(std::string_view role) const {
    const auto found = roles.find(role);
    return found == roles.end() ? ContentForms() : found->second;
  }
};

/// Templates do not declare their dialect, so it is found by rendering small conversations. Reading the
/// syntax tree would not do: content reaches the loop over its parts through macros, variables and filters.
ChatDialect probe_dialect(std::string_view source,
                          const std::function<std::string(const ChatRequest&, const ChatDialect&)>& render);

}  // namespace ingot
