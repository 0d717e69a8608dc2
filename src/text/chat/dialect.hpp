#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/request.hpp"
#include "text/reply/syntax.hpp"

namespace ingot {

/// The forms of content that a template renders for one role.
struct ContentForms {
  bool text = true;
  bool parts = false;
  bool images = false;
};

/// What a template shows of a tool's parameters.
struct SchemaForms {
  bool whole = true;               // Every keyword. The rest matter only if not.
  bool item_details = true;        // The fields and values of an array's items.
  bool inner_descriptions = true;  // Those of a parameter's fields.
  bool keyword_names = true;       // A field with a name such as `type`.
};

/// The turns that a template takes besides the user's and the assistant's in alternation.
struct TurnForms {
  bool no_user = true;   // A chat in which no user speaks.
  bool greeting = true;  // The assistant speaks first.
  bool greeting_with_tools = true;
  bool repeated_roles = true;
  bool empty_answer = true;
  bool calls_after_answer = true;
  bool user_after_result = true;
  bool text_with_calls = true;
  bool text_with_past_calls = true;  // Those that an answer has followed.
};

/// What a template can render, and how its model replies. The defaults leave a chat as it is.
struct ChatDialect {
  std::map<std::string, ContentForms, std::less<>> roles;  // A role that is missing takes text.
  bool developer_role = true;                              // Or else such messages are the system's.
  bool system_role = true;                                 // Or else instructions go into a user's message.
  bool later_instructions = true;   // System messages may stand anywhere, not only first.
  bool system_in_tool_loop = true;  // Or else it is lost unless a user has the last word.
  TurnForms turns;

  bool shows_tools = true;       // From the variable `tools`, for a call syntax that ingot reads.
  bool shows_calls = true;       // Likewise, those of every round.
  bool shows_results = true;     // Likewise.
  bool parallel_calls = true;    // Or else it takes one call a message.
  bool parsed_arguments = true;  // Or else calls keep their JSON string.
  bool long_call_ids = true;     // Or else they have nine letters and digits.
  bool needs_description = false;
  SchemaForms schemas;

  std::string reasoning_field;     // Of a message. Empty if the template reads none.
  bool reasoning_as_part = false;  // It reads that only from a `thinking` part of the content.
  std::string thinking_switch;     // A variable, such as `enable_thinking`. Empty if there is none.
  bool thinks_by_default = false;
  std::vector<std::string_view> efforts;  // The levels of `reasoning_effort` that it knows, from the least.
  bool refuses_other_efforts = false;
  std::string before_reasoning;  // The markers, with the white space that the model writes around them.
  std::string after_reasoning;
  bool closes_reasoning_at_once = false;  // With thinking off, nothing stands between the markers or after.
  ReplySyntax syntax;                     // All but its `start`.

  bool can_reason() const {
    return !syntax.reasoning_open.empty() || !thinking_switch.empty() || !efforts.empty();
  }
  /// Whether a variable turns its reasoning off.
  bool can_stop_reasoning() const {
    return !thinking_switch.empty() || (!efforts.empty() && efforts.front() == "none");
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
