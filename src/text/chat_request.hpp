#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace ingot {

/// A conversation, checked and prepared as far as that does not depend on the template. Each message is a
/// dict with a `role`. Its `content`, if any, is a string or a list of text and image parts.
struct ChatRequest {
  std::vector<jinja::Value> messages;
  jinja::Value tools = jinja::None();
  std::map<std::string, jinja::Value, std::less<>> variables;
  bool has_images = false;

  /// Reads the body of an OpenAI chat request.
  static ChatRequest from_json(std::string_view json);
  void add(std::string_view role, std::string_view text);
  void set_variable(std::string_view name, jinja::Value value);
};

/// The forms of content that a template renders for one role.
struct ContentForms {
  bool text = true;
  bool parts = false;
};

/// What a template can render. Templates do not declare this, so it is found by trying.
struct ChatDialect {
  std::map<std::string, ContentForms, std::less<>> roles;  // A role that is missing takes text.
  bool parsed_arguments = true;                            // Or else tool calls keep their JSON string.
  bool developer_role = true;                              // Or else such messages are the system's.
};

/// The messages in the form that a template of this dialect takes.
jinja::List prepare_messages(const ChatRequest& request, const ChatDialect& dialect);

}  // namespace ingot
