#include "server/request/chat_input.hpp"

#include <utility>

#include "base/encodings.hpp"
#include "base/message_json.hpp"

namespace ingot::server {
namespace {

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!paragraph.empty()) text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

}  // namespace

void ChatInput::hint_verbosity(std::string_view level) {
  if (level.empty()) return;
  std::string& json = variables["verbosity"];
  if (json.empty() || json == "null") json = quote(level);
}

std::vector<std::string> ChatInput::remote_urls() const {
  std::vector<std::string> urls;
  for (const std::string& url : image_urls) {
    if (!has_scheme(url, "data:")) urls.push_back(url);
  }
  return urls;
}

size_t ChatInput::overhead_bytes() const {
  constexpr size_t record_bytes = 128;  // Covers a part, a call, a tool or a member.
  size_t records = image_urls.size() + tools.size() + tool_definitions.size() + variables.size();
  for (const Message& message : messages) {
    const auto* parts = std::get_if<Message::Parts>(&message.content);
    records += (parts == nullptr ? 0 : parts->size()) + message.tool_calls.size() + message.extra.size();
  }
  return messages.capacity() * sizeof(Message) + records * record_bytes;
}

Chat ChatInput::make_chat(std::vector<std::string> files) && {
  ChatInput input = std::move(*this);  // It is freed before the chat is used.
  auto url = input.image_urls.begin();
  auto file = files.begin();
  const auto next_image = [&] {
    const std::string source = std::move(*url++);
    return Image::from_bytes(has_scheme(source, "data:") ? decode_data_uri(source) : std::move(*file++));
  };
  Chat chat;
  for (size_t i = 0; i < input.messages.size(); ++i) {
    Message message = std::move(input.messages[i]);
    fill_images(message, i, next_image);
    chat.add_message(message);
  }
  for (const Tool& tool : input.tools) chat.add_tool(tool);
  for (const std::string& definition : input.tool_definitions) chat.add_tool_json(definition);
  for (const auto& [name, json] : input.variables) chat.set_variable(name, json);
  if (!input.reasoning_effort.empty()) chat.set_reasoning_effort(input.reasoning_effort);
  return chat;
}

const std::string& read_image_url(const JsonField& url) {
  const std::string& text = url.string();
  if (!has_scheme(text, "data:") && !has_scheme(text, "http://") && !has_scheme(text, "https://"))
    refuse_field(url, "must be a data URI or an HTTP URL: the server reads no local file",
                 "invalid_image_url");
  return text;
}

bool is_low_detail(const JsonField& detail) {
  return detail.hint({"auto", "high", "original", "low"}) == "low";
}

void Conversation::begin(std::string_view role) {
  if (!ends_with(role)) input_.messages.push_back({.role = std::string(role)});
}

void Conversation::begin_result(std::string call_id) {
  input_.messages.push_back({.role = "tool", .tool_call_id = std::move(call_id)});
}

void Conversation::add_text(std::string_view text) {
  if (text.empty()) return;
  auto& content = input_.messages.back().content;
  auto* parts = std::get_if<Message::Parts>(&content);
  if (parts == nullptr) return append_paragraph(std::get<std::string>(content), text);
  // Texts are joined, as many templates put nothing between two parts.
  if (std::holds_alternative<ImagePart>(parts->back())) parts->emplace_back();
  append_paragraph(std::get<std::string>(parts->back()), text);
}

void Conversation::add_image(std::string url, bool low_detail) {
  auto& content = input_.messages.back().content;
  if (auto* text = std::get_if<std::string>(&content)) {
    Message::Parts parts;
    if (!text->empty()) parts.emplace_back(std::move(*text));
    content = std::move(parts);
  }
  std::get<Message::Parts>(content).emplace_back(ImagePart{.low_detail = low_detail});
  input_.image_urls.push_back(std::move(url));
}

void Conversation::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  begin("assistant");
  append_paragraph(input_.messages.back().reasoning, text);
}

void Conversation::add_call(ToolCall call) {
  begin("assistant");
  input_.messages.back().tool_calls.push_back(std::move(call));
}

void Conversation::keep_reasoning(int turns) {
  bool in_turn = false;
  for (auto message = input_.messages.rbegin(); message != input_.messages.rend(); ++message) {
    if (message->role == "user") in_turn = false;
    if (message->role != "assistant") continue;
    if (!std::exchange(in_turn, true)) --turns;
    if (turns < 0) message->reasoning.clear();
  }
}

ChatInput Conversation::finish(std::vector<Tool> tools) && {
  for (const Tool& tool : tools) input_.has_strict_tools |= tool.strict;
  input_.tools = std::move(tools);
  return std::move(input_);
}

}  // namespace ingot::server
