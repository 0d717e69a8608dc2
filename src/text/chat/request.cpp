#include "text/chat/request.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/encodings.hpp"
#include "base/json.hpp"
#include "base/message_json.hpp"
#include "text/chat/json.hpp"
#include "text/reply/tool_name.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::make_text;
using jinja::refuse;
using jinja::Value;

Value checked_text(std::string_view text, std::string_view what) {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    refuse("{} has invalid UTF-8 at byte {}", what, at);
  }
  return make_text(text);
}

/// Templates write a role into the prompt's structure, so it must not bring structure of its own.
void check_role(std::string_view role, size_t message) {
  const auto is_plain = [](uint8_t byte) { return std::isalnum(byte) != 0 || byte == '_' || byte == '-'; };
  if (!role.empty() && std::all_of(role.begin(), role.end(), is_plain)) return;
  refuse("the role of messages[{}] must be a word such as 'user'", message);
}

/// Keys count too.
size_t count_values(const Value& value) {
  size_t count = 1;
  if (value.is_list()) {
    for (const Value& item : value.list()) count += count_values(item);
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.dict()) count += 1 + count_values(item);
  }
  return count;
}

/// `values` with those of `added`. A chat comes in pieces, and is held to the limit of one request.
size_t admit_values(size_t values, const Value& added) {
  values += count_values(added);
  if (values > max_request_values)
    refuse("the chat passes the limit of {} keys and values", max_request_values);
  return values;
}

Dict with_function(Dict item, Dict function) {
  item.set("type", make_text("function"));
  item.set("function", std::move(function));
  return item;
}

Value make_call(const ToolCall& call) {
  Dict function;
  function.set("name", checked_text(call.name, "the name in a tool call"));
  function.set("arguments", checked_text(call.arguments, "the arguments of a tool call"));
  Dict item;
  item.set("id", checked_text(call.id, "the id of a tool call"));
  return with_function(std::move(item), std::move(function));
}

/// Appends its images to `images`. The first of those has the index `first_image` in the chat.
Value make_content(const Message& message, size_t first_image, std::vector<ImagePart>& images) {
  if (const auto* text = std::get_if<std::string>(&message.content))
    return checked_text(*text, "the message");
  List parts;
  for (const Message::Part& part : std::get<Message::Parts>(message.content)) {
    if (const auto* text = std::get_if<std::string>(&part)) {
      parts.add(make_text_part(checked_text(*text, "the message")));
    } else {
      parts.add(make_image_part(first_image + images.size()));
      images.push_back(std::get<ImagePart>(part));
    }
  }
  return parts;
}

void add_extra(Dict& members, const std::string& name, std::string_view json, size_t message) {
  const Value key = checked_text(name, "the name of a message's member");
  if (members.find(key) != nullptr)
    refuse("messages[{}] has '{}' both as a field and in extra", message, name);
  const Value value = parse_json_value(json, fmt::format("messages[{}].{:.80}", message, name));
  if (name == "tool_calls") {
    if (!value.is_list()) refuse("messages[{}].tool_calls must be an array", message);
    for (const Value& call : value.list()) {
      if (!call.is_dict()) refuse("each of messages[{}].tool_calls must be an object", message);
    }
  }
  members.set(key, value);
}

Tool read_tool(const Value& item, size_t index) {
  if (!item.is_dict()) refuse("tools[{}] must be an object", index);
  if (const Value& type = item.dict().get("type"); type.is_text() && type.text().view() != "function") {
    fail(ErrorCode::unsupported, "tools[{}] has the type '{}', but only functions are supported", index,
         type.text().view());
  }
  const Value& function = item.dict().get("function");
  if (!function.is_dict() || !function.dict().get("name").is_text()) {
    refuse("tools[{}] must have a 'function' with a string 'name'", index);
  }
  Tool tool{.name = std::string(function.dict().get("name").text().view())};
  if (!is_tool_name(tool.name)) {
    refuse("the name of tools[{}] must be 1 to {} bytes, with no spaces, quotes or brackets", index,
           kLongestToolName);
  }
  if (const Value& text = function.dict().get("description"); text.is_text())
    tool.description = text.text().view();
  if (const Value& parameters = function.dict().get("parameters"); !parameters.is_absent()) {
    if (!parameters.is_dict())
      refuse("the parameters of the tool '{}' must be a JSON Schema object", tool.name);
    tool.parameters = write_json_value(parameters).view();
  }
  const Value& strict = function.dict().get("strict");
  if (!strict.is_absent() && strict.kind() != Value::Kind::boolean) {
    refuse("'strict' of the tool '{}' must be true or false", tool.name);
  }
  tool.strict = strict.truthy();
  return tool;
}

}  // namespace

ChatRequest ChatRequest::from_json(std::string_view json,
                                   const std::function<Image(std::string)>& open_image) {
  const Json body = read_json(json, "the chat request", {.values = max_request_values});
  if (!body.is_object()) refuse("a chat request must be a JSON object");
  const auto member = [&](std::string_view key) {
    const Json* found = find_member(body, key);
    return found == nullptr ? Value() : to_template_value(*found);
  };
  ChatRequest request;
  const Json* messages = find_member(body, "messages");
  if (messages == nullptr || !messages->is_array()) refuse("'messages' must be an array");
  for (const Json& item : *messages) {
    std::vector<std::string> urls;
    Message message = read_message(item, request.messages.size(), urls);
    auto url = urls.begin();
    fill_images(message, request.messages.size(), [&] {
      std::string bytes = decode_data_uri(*url++);
      return open_image ? open_image(std::move(bytes)) : Image();
    });
    request.add(message);
  }
  if (const Value tools = member("tools"); !tools.is_absent()) {
    if (!tools.is_list()) refuse("'tools' must be an array");
    for (const Value& tool : tools.list()) request.add_tool_definition(tool);
  }
  if (const Value effort = member("reasoning_effort"); !effort.is_absent()) {
    if (!effort.is_text()) refuse("'reasoning_effort' must be a string");
    request.set_reasoning_effort(effort.text().view());
  }
  if (const Value variables = member("chat_template_kwargs"); !variables.is_absent()) {
    if (!variables.is_dict()) refuse("'chat_template_kwargs' must be an object");
    for (const auto& [name, value] : variables.dict()) request.set_variable(name.text().view(), value);
  }
  for (const char* name : {"add_generation_prompt", "continue_final_message"}) {
    const Value flag = member(name);
    if (flag.is_absent()) continue;
    if (flag.kind() != Value::Kind::boolean) refuse("'{}' must be true or false", name);
    request.set_variable(name, flag);
  }
  return request;
}

void ChatRequest::add(const Message& message) {
  check_role(message.role, messages.size());
  std::vector<ImagePart> added;
  Dict members = make_message(message.role, make_content(message, images.size(), added)).dict().copy();
  if (message.tool_call_id)
    members.set("tool_call_id", checked_text(*message.tool_call_id, "the id of a tool call"));
  if (!message.reasoning.empty())
    members.set("reasoning_content", checked_text(message.reasoning, "the reasoning"));
  List calls;
  for (const ToolCall& call : message.tool_calls) calls.add(make_call(call));
  if (!calls.empty()) members.set("tool_calls", std::move(calls));
  for (const auto& [name, json] : message.extra) add_extra(members, name, json, messages.size());

  Value made = std::move(members);
  const size_t new_values = admit_values(values, made);
  // The images go first: if there is no memory for the message, nothing refers to them.
  images.insert(images.end(), added.begin(), added.end());
  messages.push_back(std::move(made));
  values = new_values;
}

void ChatRequest::add(std::string_view role, std::string_view text, std::span<const Image> before) {
  Message message{.role = std::string(role)};
  if (before.empty()) {
    message.content = std::string(text);
  } else {
    Message::Parts parts;
    for (const Image& image : before) parts.emplace_back(ImagePart{image});
    if (!text.empty()) parts.emplace_back(std::string(text));
    message.content = std::move(parts);
  }
  add(message);
}

void ChatRequest::add_reply(std::string_view text, std::string_view reasoning,
                            std::span<const ToolCall> calls) {
  Message message{.role = "assistant", .reasoning = std::string(reasoning)};
  message.content = std::string(text);
  message.tool_calls.assign(calls.begin(), calls.end());
  add(message);
}

void ChatRequest::add_tool_result(std::string_view call_id, std::string_view text) {
  const Value id = checked_text(call_id, "the id of a tool call");
  const bool known = std::any_of(messages.rbegin(), messages.rend(), [&](const Value& message) {
    const auto has_id = [&](const Value& call) { return equal(call.dict().get("id"), id); };
    return std::any_of(calls_of(message).begin(), calls_of(message).end(), has_id);
  });
  if (!known) refuse("the chat has no tool call with the id '{}': add the reply first", call_id);
  Message message{.role = "tool", .tool_call_id = std::string(call_id)};
  message.content = std::string(text);
  add(message);
}

void ChatRequest::add_tool(const Tool& tool) {
  Dict function;
  function.set("name", checked_text(tool.name, "the tool's name"));
  function.set("description", checked_text(tool.description, "the tool's description"));
  function.set("parameters",
               parse_json_value(tool.parameters, fmt::format("the parameters of the tool '{}'", tool.name)));
  if (tool.strict) function.set("strict", true);
  Value item = with_function(Dict(), std::move(function));
  read_tool(item, tools.size());
  add_tool_definition(std::move(item));
}

void ChatRequest::add_tool_definition(Value definition) {
  values = admit_values(values, definition);
  tools.push_back(std::move(definition));
}

void ChatRequest::set_reasoning_effort(std::string_view effort) {
  if (effort != "on" && std::ranges::find(kEffortLevels, effort) == kEffortLevels.end()) {
    refuse("reasoning_effort must be none, on, minimal, low, medium, high, xhigh or max, but is '{:.40}'",
           effort);
  }
  reasoning_effort = effort;
}

void ChatRequest::set_variable(std::string_view name, Value value) {
  if (name == "messages" || name == "tools")
    refuse("'{}' cannot be set as a variable of the chat template", name);
  const auto earlier = variables.find(name);
  values = admit_values(values - (earlier == variables.end() ? 0 : count_values(earlier->second)), value);
  variables.insert_or_assign(std::string(name), std::move(value));
}

std::vector<Tool> ChatRequest::list_tools() const {
  std::vector<Tool> result;
  std::set<std::string> names;
  for (const Value& item : tools) {
    result.push_back(read_tool(item, result.size()));
    if (!names.insert(result.back().name).second) refuse("two tools have the name '{}'", result.back().name);
  }
  return result;
}

}  // namespace ingot
