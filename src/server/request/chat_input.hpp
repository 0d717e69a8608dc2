#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/chat.hpp"
#include "ingot/tool.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// A chat that has been read from a request, but whose images are still to be fetched and opened.
struct ChatInput {
  std::vector<Message> messages;        // Their images are empty.
  std::vector<std::string> image_urls;  // A data URI or an HTTP URL for each of those, in order.
  std::vector<Tool> tools;
  std::vector<std::string> tool_definitions;     // For `Chat::add_tool_json`.
  std::map<std::string, std::string> variables;  // For the template, as JSON.
  std::string reasoning_effort;                  // Empty for the model's default.
  bool has_strict_tools = false;

  /// For templates that read it. It does nothing if `level` is empty or the variable is set.
  void hint_verbosity(std::string_view level);
  /// Those of `image_urls` that are to be fetched.
  std::vector<std::string> remote_urls() const;
  /// About what it takes beyond the bytes of its texts. Many short messages take far more than their JSON.
  size_t overhead_bytes() const;
  /// `files` are the contents of `remote_urls`.
  Chat make_chat(std::vector<std::string> files) &&;
};

/// Refuses what is neither a data URI nor an HTTP URL, such as a path.
const std::string& read_image_url(const JsonField& url);
bool is_low_detail(const JsonField& detail);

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
