#include "engine/chat.hpp"

#include "engine/internals.hpp"
#include "ingot/generation.hpp"
#include "text/chat/json.hpp"
#include "text/chat/template.hpp"

namespace ingot {

struct Chat::Impl {
  mutable ChatRequest request;  // Changed only through `edit`, while one chat holds it.
};

struct ChatTemplate::Impl {
  ChatRenderer renderer;
};

namespace {

/// Copies on write, so that building a chat message by message takes linear time.
template <class Impl>
ChatRequest& edit(std::shared_ptr<const Impl>& impl) {
  if (impl.use_count() != 1) impl = std::make_shared<const Impl>(impl ? *impl : Impl());
  return impl->request;
}

}  // namespace

Chat::Chat() : impl_(std::make_shared<const Impl>()) {}

Chat Chat::from_json(std::string_view request) {
  Chat chat;
  chat.impl_->request = ChatRequest::from_json(request, Image::from_bytes);
  return chat;
}

Chat& Chat::add_message(const Message& message) {
  edit(impl_).add(message);
  return *this;
}

Chat& Chat::add(std::string_view role, std::string_view text, const std::vector<Image>& images) {
  edit(impl_).add(role, text, images);
  return *this;
}

Chat& Chat::add(const Reply& reply) {
  edit(impl_).add_reply(reply.text, reply.reasoning, reply.tool_calls);
  return *this;
}

Chat& Chat::add_tool_result(std::string_view call_id, std::string_view text) {
  edit(impl_).add_tool_result(call_id, text);
  return *this;
}

Chat& Chat::add_tool(const Tool& tool) {
  edit(impl_).add_tool(tool);
  return *this;
}

Chat& Chat::add_tool_json(std::string_view definition) {
  ChatRequest& request = edit(impl_);
  request.add_tool_definition(parse_json_value(definition, fmt::format("tools[{}]", request.tools.size())));
  return *this;
}

Chat& Chat::set_reasoning_effort(std::string_view effort) {
  edit(impl_).set_reasoning_effort(effort);
  return *this;
}

Chat& Chat::set_variable(std::string_view name, std::string_view json) {
  edit(impl_).set_variable(name, parse_json_value(json, fmt::format("the value of '{}'", name)));
  return *this;
}

ChatTemplate::ChatTemplate(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

ChatTemplate ChatTemplate::load(const std::filesystem::path& folder) {
  return ChatTemplate(std::make_shared<const Impl>(Impl{ChatRenderer(*open_checkpoint(folder))}));
}

std::string ChatTemplate::render(const Chat& chat) const {
  return impl_->renderer.render(request_of(chat));
}

const ChatRequest& request_of(const Chat& chat) {
  return Internals::of(chat).request;
}

}  // namespace ingot
