#include "engine/chat.hpp"

#include "engine/internals.hpp"
#include "text/chat_json.hpp"
#include "text/chat_template.hpp"

namespace ingot {

struct Chat::Impl {
  // Changed only through `edit`, while one chat holds it.
  mutable ChatRequest request;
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
  edit(chat.impl_) = ChatRequest::from_json(request);
  return chat;
}

Chat& Chat::add(std::string_view role, std::string_view text, const std::vector<Image>& images) {
  if (!images.empty()) fail(ErrorCode::unsupported, "images cannot be added yet");
  edit(impl_).add(role, text);
  return *this;
}

Chat& Chat::set_variable(std::string_view name, std::string_view json) {
  edit(impl_).set_variable(name, parse_json_value(json, fmt::format("the value of '{}'", name)));
  return *this;
}

ChatTemplate::ChatTemplate(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

ChatTemplate ChatTemplate::load(const std::filesystem::path& folder) {
  return ChatTemplate(std::make_shared<const Impl>(Impl{ChatRenderer(folder)}));
}

std::string ChatTemplate::render(const Chat& chat) const {
  return impl_->renderer.render(Internals::of(chat).request);
}

bool has_images(const Chat& chat) {
  return Internals::of(chat).request.has_images;
}

std::string read_eos_token(const std::filesystem::path& folder) {
  const jinja::Value token = read_special_tokens(folder).get("eos_token");
  return token.is_text() ? std::string(token.text().view()) : std::string();
}

}  // namespace ingot
