#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/tool.hpp"
#include "text/chat_message.hpp"

namespace ingot {

/// A conversation, checked and prepared as far as that does not depend on the template.
struct ChatRequest {
  Messages messages;
  std::vector<jinja::Value> tools;
  std::map<std::string, jinja::Value, std::less<>> variables;
  std::string reasoning_effort;           // Empty for the template's default.
  size_t image_count = 0;                 // The images themselves are the caller's to keep.
  std::vector<size_t> low_detail_images;  // Ascending: those that are to take few tokens.

  /// Reads the body of an OpenAI chat request. `keep_image` gets the bytes of each image, in order.
  static ChatRequest from_json(std::string_view json,
                               const std::function<void(std::string)>& keep_image = {});
  void add(std::string_view role, std::string_view text, size_t images = 0);
  void add_reply(std::string_view text, std::string_view reasoning, std::span<const ToolCall> calls);
  void add_tool_result(std::string_view call_id, std::string_view text);
  void add_tool(const Tool& tool);
  void set_reasoning_effort(std::string_view effort);
  void set_variable(std::string_view name, jinja::Value value);

  /// Throws unless each tool is a function with a name of its own.
  std::vector<Tool> list_tools() const;
};

}  // namespace ingot
