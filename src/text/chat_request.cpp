#include "text/chat_request.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "text/chat_json.hpp"
#include "text/data_uri.hpp"
#include "text/reply/tool_name.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::make_text;
using jinja::refuse;
using jinja::Text;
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

Dict wrap_function(Dict function) {
  Dict item;
  item.set("type", make_text("function"));
  item.set("function", std::move(function));
  return item;
}

/// Appends messages in OpenAI's form to a request.
class MessageReader {
 public:
  MessageReader(ChatRequest& request, const std::function<void(std::string)>& keep_image)
      : request_(request), keep_image_(keep_image) {}

  void read(const Value& message) {
    if (!message.is_dict() || !message.dict().get("role").is_text()) {
      refuse("messages[{}] must be an object with a string 'role'", index());
    }
    check_role(role_of(message), index());
    check_calls(message.dict().get("tool_calls"));
    if (content_of(message).is_undefined() && role_of(message) != "assistant") {
      refuse("messages[{}] has no 'content'", index());
    }
    Dict result;
    for (const auto& [name, value] : message.dict()) {
      // Clients send back members that they have no value for, and templates only ask whether one is there.
      if (!value.is_absent() && (value.truthy() || name.text().view() != "tool_calls"))
        result.set(name, value);
    }
    result.set("role", Text::trusted(role_of(message)));
    result.set("content", read_content(content_of(message)));
    request_.messages.emplace_back(std::move(result));
  }

 private:
  size_t index() const { return request_.messages.size(); }

  void check_calls(const Value& calls) const {
    if (calls.is_absent()) return;
    if (!calls.is_list()) refuse("messages[{}].tool_calls must be an array", index());
    for (const Value& call : calls.list()) {
      if (!call.is_dict()) refuse("each of messages[{}].tool_calls must be an object", index());
    }
  }

  Value read_content(const Value& content) {
    if (content.is_absent()) return Text();
    if (content.is_text()) return content;
    if (!content.is_list()) refuse("messages[{}].content must be a string or an array of parts", index());
    List parts;
    for (const Value& part : content.list()) parts.add(read_part(part, parts.size()));
    return parts;
  }

  Value read_part(const Value& part, size_t place) {
    if (part.is_text()) return make_text_part(part);
    if (!part.is_dict() || !part.dict().get("type").is_text()) {
      refuse("each part of messages[{}].content must be an object with a 'type'", index());
    }
    const std::string_view type = part.dict().get("type").text().view();
    if (type == "image_url" || type == "image") return read_image(part.dict().get(type), place);
    if (type != "text" && type != "refusal") {
      fail(ErrorCode::unsupported, "messages[{}].content has a part of type '{}', which is not supported",
           index(), type);
    }
    const Value& text = part.dict().get(type);
    if (!text.is_text()) refuse("a part of messages[{}].content lacks the string '{}'", index(), type);
    return make_text_part(text);
  }

  Value read_image(const Value& image, size_t place) {
    const Value& url = image.is_dict() ? image.dict().get("url") : image;
    try {
      std::string bytes = decode_data_uri(url.is_text() ? url.text().view() : "");
      if (keep_image_) keep_image_(std::move(bytes));
    } catch (const Error& error) {
      fail(error.code(), "the image in messages[{}].content[{}]: {}", index(), place, error.what());
    }
    if (image.is_dict()) {
      const Value& detail = image.dict().get("detail");
      if (detail.is_text() && detail.text().view() == "low")
        request_.low_detail_images.push_back(request_.image_count);
    }
    return make_image_part(request_.image_count++);
  }

  ChatRequest& request_;
  const std::function<void(std::string)>& keep_image_;
};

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
                                   const std::function<void(std::string)>& keep_image) {
  const Value body = parse_json_value(json, "the chat request");
  if (!body.is_dict()) refuse("a chat request must be a JSON object");
  ChatRequest request;
  const Value& messages = body.dict().get("messages");
  if (!messages.is_list()) refuse("'messages' must be an array");
  for (const Value& message : messages.list()) MessageReader(request, keep_image).read(message);
  if (const Value& tools = body.dict().get("tools"); !tools.is_absent()) {
    if (!tools.is_list()) refuse("'tools' must be an array");
    request.tools = tools.list().items();
  }
  if (const Value& effort = body.dict().get("reasoning_effort"); !effort.is_absent()) {
    if (!effort.is_text()) refuse("'reasoning_effort' must be a string");
    request.set_reasoning_effort(effort.text().view());
  }
  if (const Value& variables = body.dict().get("chat_template_kwargs"); !variables.is_absent()) {
    if (!variables.is_dict()) refuse("'chat_template_kwargs' must be an object");
    for (const auto& [name, value] : variables.dict()) request.set_variable(name.text().view(), value);
  }
  return request;
}

void ChatRequest::add(std::string_view role, std::string_view text, size_t images) {
  check_role(role, messages.size());
  Value content = checked_text(text, "the message");
  if (images > 0) {
    List parts;
    while (parts.size() < images) parts.add(make_image_part(image_count++));
    if (!text.empty()) parts.add(make_text_part(content));
    content = std::move(parts);
  }
  messages.push_back(make_message(role, content));
}

void ChatRequest::add_reply(std::string_view text, std::string_view reasoning,
                            std::span<const ToolCall> calls) {
  Dict message = make_message("assistant", checked_text(text, "the reply")).dict().copy();
  if (!reasoning.empty()) message.set("reasoning_content", checked_text(reasoning, "the reasoning"));
  List items;
  for (const ToolCall& call : calls) {
    Dict function;
    function.set("name", checked_text(call.name, "the name in a tool call"));
    function.set("arguments", checked_text(call.arguments, "the arguments of a tool call"));
    Dict item = wrap_function(std::move(function));
    item.set("id", checked_text(call.id, "the id of a tool call"));
    items.add(std::move(item));
  }
  if (!items.empty()) message.set("tool_calls", std::move(items));
  messages.emplace_back(std::move(message));
}

void ChatRequest::add_tool_result(std::string_view call_id, std::string_view text) {
  const Value id = checked_text(call_id, "the id of a tool call");
  const bool known = std::any_of(messages.rbegin(), messages.rend(), [&](const Value& message) {
    const auto has_id = [&](const Value& call) { return equal(call.dict().get("id"), id); };
    return std::any_of(calls_of(message).begin(), calls_of(message).end(), has_id);
  });
  if (!known) refuse("the chat has no tool call with the id '{}': add the reply first", call_id);
  messages.push_back(
      with_member(make_message("tool", checked_text(text, "the tool's result")), "tool_call_id", id));
}

void ChatRequest::add_tool(const Tool& tool) {
  Dict function;
  function.set("name", checked_text(tool.name, "the tool's name"));
  function.set("description", checked_text(tool.description, "the tool's description"));
  function.set("parameters",
               parse_json_value(tool.parameters, fmt::format("the parameters of the tool '{}'", tool.name)));
  if (tool.strict) function.set("strict", true);
  Value item = wrap_function(std::move(function));
  read_tool(item, tools.size());
  tools.push_back(std::move(item));
}

void ChatRequest::set_reasoning_effort(std::string_view effort) {
  constexpr std::array<std::string_view, 7> known{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  if (std::find(known.begin(), known.end(), effort) == known.end()) {
    refuse("reasoning_effort must be none, minimal, low, medium, high, xhigh or max, but is '{:.40}'",
           effort);
  }
  reasoning_effort = effort;
}

void ChatRequest::set_variable(std::string_view name, Value value) {
  if (name == "messages" || name == "tools")
    refuse("'{}' cannot be set as a variable of the chat template", name);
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
