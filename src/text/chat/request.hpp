#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/message.hpp"
#include "text/chat/message.hpp"

namespace ingot {

/// From the least to the most.
constexpr std::array<std::string_view, 7> kEffortLevels{"none", "minimal", "low", "medium",
                                                        "high", "xhigh",   "max"};

/// A conversation, checked and prepared as far as that does not depend on the template.
struct ChatRequest {
  Messages messages;
  std::vector<jinja::Value> tools;
  std::map<std::string, jinja::Value, std::less<>> variables;
  std::string reasoning_effort;   // A level, `on`, or empty for the template's default.
  std::vector<ImagePart> images;  // By the index that each has in `messages`.
  size_t values = 0;              // The keys and values that have been added, which are limited.

  /// Reads the body of an OpenAI chat request. Without `open_image`, its images are left empty.
  static ChatRequest from_json(std::string_view json,
                               const std::function<Image(std::string)>& open_image = {});
  void add(const Message& message);
  void add(std::string_view role, std::string_view text, std::span<const Image> before = {});
  void add_reply(std::string_view text, std::string_view reasoning, std::span<const ToolCall> calls);
  void add_tool_result(std::string_view call_id, std::string_view text);
  void add_tool(const Tool& tool);
  /// An item of OpenAI's `tools`, which only `list_tools` checks.
  void add_tool_definition(jinja::Value definition);
  void set_reasoning_effort(std::string_view effort);
  void set_variable(std::string_view name, jinja::Value value);

  /// Throws unless each tool is a function with a name of its own.
  std::vector<Tool> list_tools() const;
};

}  // namespace ingot
