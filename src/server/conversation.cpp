#include "server/conversation.hpp"

#include <fmt/core.h>

#include <utility>

namespace ingot::server {
namespace {

template <class Items, class Write>
std::string array_json(const Items& items, const Write& write) {
  std::string json = "[";
  for (const auto& item : items) json.append(json.size() > 1 ? "," : "").append(write(item));
  json += ']';
  return json;
}

std::string call_json(const ToolCall& call) {
  return fmt::format(R"({{"id":{},"type":"function","function":{{"name":{},"arguments":{}}}}})",
                     quote(call.id), quote(call.name), quote(call.arguments));
}

std::string tool_json(const Tool& tool) {
  return fmt::format(R"({{"type":"function","function":{{"name":{},"description":{},"parameters":{}{}}}}})",
                     quote(tool.name), quote(tool.description), tool.parameters,
                     tool.strict ? R"(,"strict":true)" : "");
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!paragraph.empty()) text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

}  // namespace

void Conversation::begin(std::string_view role) {
  if (!ends_with(role)) messages_.push_back({.role = std::string(role)});
}

void Conversation::begin_result(std::string call_id) {
  messages_.push_back({.role = "tool", .call_id = std::move(call_id)});
}

void Conversation::add_text(std::string_view text) {
  // Many templates put nothing between two parts.
  std::vector<Part>& parts = messages_.back().parts;
  if (text.empty()) return;
  if (parts.empty() || parts.back().is_image) parts.emplace_back();
  append_paragraph(parts.back().text, text);
}

void Conversation::add_image(const Field& url, bool low_detail) {
  input_.note_image(url);
  messages_.back().parts.push_back({url.string(), /*is_image=*/true, low_detail});
}

void Conversation::add_image_data(const std::string& media_type, const std::string& base64) {
  input_.has_images = true;
  messages_.back().parts.push_back({fmt::format("data:{};base64,{}", media_type, base64), /*is_image=*/true});
}

void Conversation::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  begin("assistant");
  append_paragraph(messages_.back().reasoning, text);
}

void Conversation::add_call(ToolCall call) {
  begin("assistant");
  messages_.back().calls.push_back(std::move(call));
}

void Conversation::keep_reasoning(int turns) {
  bool in_turn = false;
  for (auto message = messages_.rbegin(); message != messages_.rend(); ++message) {
    if (message->role == "user") in_turn = false;
    if (message->role != "assistant") continue;
    if (!std::exchange(in_turn, true)) --turns;
    if (turns < 0) message->reasoning.clear();
  }
}

std::string Conversation::content_json(const std::vector<Part>& parts) {
  if (parts.empty()) return quote("");
  if (parts.size() == 1 && !parts[0].is_image) return quote(parts[0].text);
  return array_json(parts, [](const Part& part) {
    if (part.is_image) {
      return fmt::format(R"({{"type":"image_url","image_url":{{"url":{}{}}}}})", quote(part.text),
                         part.low_detail ? R"(,"detail":"low")" : "");
    }
    return fmt::format(R"({{"type":"text","text":{}}})", quote(part.text));
  });
}

std::string Conversation::message_json(const Message& message) {
  std::string json =
      fmt::format(R"({{"role":{},"content":{})", quote(message.role), content_json(message.parts));
  if (message.role == "tool") json += R"(,"tool_call_id":)" + quote(message.call_id);
  if (!message.reasoning.empty()) json += R"(,"reasoning_content":)" + quote(message.reasoning);
  if (!message.calls.empty()) json += R"(,"tool_calls":)" + array_json(message.calls, call_json);
  json += '}';
  return json;
}

ChatInput Conversation::finish(const std::vector<Tool>& tools) && {
  input_.json = fmt::format(R"({{"messages":{},"tools":{}}})", array_json(messages_, message_json),
                            array_json(tools, tool_json));
  for (const Tool& tool : tools) input_.has_strict_tools |= tool.strict;
  return std::move(input_);
}

}  // namespace ingot::server
