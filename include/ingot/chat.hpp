#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/image.hpp"
#include "ingot/message.hpp"
#include "ingot/tool.hpp"

namespace ingot {

struct Reply;

/// A conversation, with the tools and template variables that go with it. Copies are independent.
class Chat {
 public:
  Chat();
  /// Reads `messages`, `tools`, `reasoning_effort`, `chat_template_kwargs`, `add_generation_prompt` and
  /// `continue_final_message` from the body of an OpenAI chat request. Images are data URIs.
  static Chat from_json(std::string_view request);

  /// Appends a message. A message that is refused leaves the chat as it was.
  Chat& add_message(const Message& message);
  /// Appends a text. `role` is usually "system", "user" or "assistant". Images come before the text.
  Chat& add(std::string_view role, std::string_view text, const std::vector<Image>& images = {});
  /// Appends the assistant's reply, with its reasoning and tool calls.
  Chat& add(const Reply& reply);
  /// Appends what a tool answered to the call with this id.
  Chat& add_tool_result(std::string_view call_id, std::string_view text);
  /// Offers a tool to the model.
  Chat& add_tool(const Tool& tool);
  /// Offers a tool given as an item of OpenAI's `tools`. The template gets all its members, in their order.
  Chat& add_tool_json(std::string_view definition);
  /// "none" turns thinking off. "minimal", "low", "medium", "high", "xhigh" and "max" turn it on, at the
  /// nearest level if the model has levels, and "on" at the model's own level. A model that cannot reason
  /// refuses those.
  Chat& set_reasoning_effort(std::string_view effort);
  /// Sets a variable of the chat template to a JSON value, as in `set_variable("enable_thinking", "false")`.
  Chat& set_variable(std::string_view name, std::string_view json);

 private:
  friend struct Internals;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// A model's chat template. Cheap to copy, and safe to share between threads.
class ChatTemplate {
 public:
  static ChatTemplate load(const std::filesystem::path& folder);

  /// The prompt that asks for the next assistant message, as the template writes it. `Model::generate` and
  /// `Model::encode` first rewrite what the template would drop or refuse, such as tools or two user
  /// messages.
  std::string render(const Chat& chat) const;

 private:
  friend struct Internals;
  struct Impl;
  explicit ChatTemplate(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace ingot
