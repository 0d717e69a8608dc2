#include "text/chat/message.hpp"

#include <algorithm>
#include <utility>

namespace ingot {

using jinja::Dict;
using jinja::Text;
using jinja::Value;

// Roles and types are trusted, since templates build tokens of them: '<|' + role + '|>'.

Value make_message(std::string_view role, const Value& content) {
  Dict message;
  message.set("role", Text::trusted(role));
  message.set("content", content);
  return message;
}

Value make_text_part(const Value& text) {
  Dict part;
  part.set("type", Text::trusted("text"));
  part.set("text", text);
  return part;
}

Value make_image_part(size_t index) {
  Dict part;
  part.set("type", Text::trusted("image"));
  part.set("index", jinja::make_count(index));
  return part;
}

std::string_view role_of(const Value& message) {
  return message.dict().get("role").text().view();
}

bool is_instruction(const Value& message) {
  return role_of(message) == "system" || role_of(message) == "developer";
}

const Value& content_of(const Value& message) {
  return message.dict().get("content");
}

const std::vector<Value>& calls_of(const Value& message) {
  static const std::vector<Value> none;
  const Value& calls = message.dict().get("tool_calls");
  return calls.is_list() ? calls.list().items() : none;
}

const Dict& function_of(const Value& item) {
  const Value& function = item.dict().get("function");
  return function.is_dict() ? function.dict() : item.dict();
}

bool is_image(const Value& part) {
  return part.dict().get("type").text().view() == "image";
}

bool has_image(const Value& content) {
  return content.is_list() && std::any_of(content.list().begin(), content.list().end(), is_image);
}

Value with_member(const Value& dict, const char* name, const Value& value) {
  Dict result;
  for (const auto& [key, item] : dict.dict()) {
    if (!value.is_undefined() || key.text().view() != name) result.set(key, item);
  }
  if (!value.is_undefined()) result.set(name, value);
  return result;
}

Value join_contents(const std::vector<Value>& contents, std::string_view separator) {
  jinja::List parts;
  std::vector<Text> texts;  // since the last image
  const auto take_text = [&] {
    jinja::TextBuilder out;
    for (const Text& text : std::exchange(texts, {})) out << text;
    return out.finish();
  };
  for (const Value& content : contents) {
    if (!content.truthy()) continue;
    if (!parts.empty() || !texts.empty()) texts.emplace_back(std::string(separator));
    if (content.is_text()) {
      texts.push_back(content.text());
      continue;
    }
    bool after_text = false;
    for (const Value& part : content.list()) {
      if (is_image(part)) {
        if (!texts.empty()) parts.add(make_text_part(take_text()));
        parts.add(part);
      } else {
        if (after_text) texts.emplace_back("\n");
        texts.push_back(part.dict().get("text").text());
      }
      after_text = !is_image(part);
    }
  }
  if (parts.empty()) return take_text();
  if (!texts.empty()) parts.add(make_text_part(take_text()));
  return parts;
}

}  // namespace ingot
