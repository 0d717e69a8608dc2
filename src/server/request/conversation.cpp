#include "server/request/conversation.hpp"

#include <utility>

namespace ingot::server {
namespace {

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!paragraph.empty()) text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

}  // namespace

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
