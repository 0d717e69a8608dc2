#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ingot/tool.hpp"
#include "server/chat_input.hpp"

namespace ingot::server {

/// Gathers the blocks or items of another API into the messages of a chat.
class Conversation {
 public:
  /// Makes `role` the speaker of what is added next. A message of the same role goes on, as many templates
  /// demand that roles alternate.
  void begin(std::string_view role);
  void begin_result(std::string call_id);
  void add_text(std::string_view text);
  void add_image(const Field& url, bool low_detail = false);
  void add_image_data(const std::string& media_type, const std::string& base64);
  /// These two begin the assistant's turn if need be.
  void add_reasoning(std::string_view text);
  void add_call(ToolCall call);
  /// Drops the reasoning of all but the assistant's last `turns`. A turn lasts until a user speaks.
  void keep_reasoning(int turns);

  bool ends_with(std::string_view role) const { return !messages_.empty() && messages_.back().role == role; }
  ChatInput finish(const std::vector<Tool>& tools) &&;

 private:
  struct Part {
    std::string text;  // Or the URL of an image.
    bool is_image = false;
    bool low_detail = false;
  };
  struct Message {
    std::string role;
    std::string call_id;  // Of a tool's result.
    std::vector<Part> parts;
    std::string reasoning;
    std::vector<ToolCall> calls;
  };

  static std::string content_json(const std::vector<Part>& parts);
  static std::string message_json(const Message& message);

  std::vector<Message> messages_;
  ChatInput input_;
};

}  // namespace ingot::server
