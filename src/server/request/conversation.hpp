#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ingot/tool.hpp"
#include "server/request/chat_input.hpp"

namespace ingot::server {

/// Gathers the blocks or items of another API into the messages of a chat.
class Conversation {
 public:
  /// Makes `role` the speaker of what is added next. A message of the same role goes on, as many templates
  /// demand that roles alternate.
  void begin(std::string_view role);
  void begin_result(std::string call_id);
  void add_text(std::string_view text);
  /// `url` is a data URI or an HTTP URL.
  void add_image(std::string url, bool low_detail = false);
  /// These two begin the assistant's turn if need be.
  void add_reasoning(std::string_view text);
  void add_call(ToolCall call);
  /// Drops the reasoning of all but the assistant's last `turns`. A turn lasts until a user speaks.
  void keep_reasoning(int turns);

  bool ends_with(std::string_view role) const {
    return !input_.messages.empty() && input_.messages.back().role == role;
  }
  ChatInput finish(std::vector<Tool> tools) &&;

 private:
  ChatInput input_;
};

}  // namespace ingot::server
