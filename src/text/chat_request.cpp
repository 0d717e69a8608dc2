#include "text/chat_request.hpp"

#include "text/chat_json.hpp"
#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::make_text;
using jinja::refuse;
using jinja::Text;
using jinja::Value;

void check_utf8(std::string_view text, std::string_view what) {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    refuse("{} has invalid UTF-8 at byte {}", what, at);
  }
}

Dict make_part(std::string_view type) {
  Dict part;
  part.set("type", make_text(type));
  return part;
}

Dict make_text_part(const Value& text) {
  Dict part = make_part("text");
  part.set("text", text);
  return part;
}

Value read_part(const Value& part, size_t message, bool& has_images) {
  if (part.is_text()) return make_text_part(part);
  if (!part.is_dict() || !part.dict().get("type").is_text()) {
    refuse("each part of messages[{}].content must be an object with a 'type'", message);
  }
  const std::string_view type = part.dict().get("type").text().view();
  if (type == "image_url" || type == "image") {
    has_images = true;
    return make_part("image");
  }
  if (type != "text" && type != "refusal") {
    fail(ErrorCode::unsupported, "messages[{}].content has a part of type '{}', which is not supported",
         message, type);
  }
  const Value& text = part.dict().get(type);
  if (!text.is_text()) refuse("a part of messages[{}].content lacks the string '{}'", message, type);
  return type == "text" ? part : make_text_part(text);
}

void check_tool_calls(const Value& calls, size_t message) {
  if (calls.is_absent()) return;
  if (!calls.is_list()) refuse("messages[{}].tool_calls must be an array", message);
  for (const Value& call : calls.list()) {
    if (!call.is_dict()) refuse("each of messages[{}].tool_calls must be an object", message);
  }
}

Value read_message(const Value& message, size_t index, bool& has_images) {
  if (!message.is_dict() || !message.dict().get("role").is_text()) {
    refuse("messages[{}] must be an object with a string 'role'", index);
  }
  check_tool_calls(message.dict().get("tool_calls"), index);
  const Value& content = message.dict().get("content");
  if (content.is_text()) return message;
  if (content.is_undefined() && message.dict().get("role").text().view() != "assistant") {
    refuse("messages[{}] has no 'content'", index);
  }
  Dict result = message.dict().copy();
  if (content.is_absent()) {
    result.set("content", Text());
    return result;
  }
  if (!content.is_list()) refuse("messages[{}].content must be a string or an array of parts", index);
  List parts;
  for (const Value& part : content.list()) parts.add(read_part(part, index, has_images));
  result.set("content", std::move(parts));
  return result;
}

Value adapt_content(const Value& content, const ContentForms& forms, size_t message) {
  if (content.is_text()) return forms.text ? content : List({make_text_part(content)});
  if (forms.parts) return content;
  List texts;
  for (const Value& part : content.list()) {
    if (part.dict().get("type").text().view() != "text") {
      fail(ErrorCode::unsupported, "messages[{}] has an image, which this model's chat template cannot show",
           message);
    }
    texts.add(part.dict().get("text"));
  }
  return join(texts, Text("\n"));
}

Value parse_arguments(const Value& call, size_t message) {
  const Value& function = call.dict().get("function");
  if (!function.is_dict() || !function.dict().get("arguments").is_text()) return call;
  const std::string_view json = function.dict().get("arguments").text().view();
  Dict parsed = function.dict().copy();
  parsed.set("arguments",
             parse_json_value(json.empty() ? "{}" : json,
                              fmt::format("the arguments of a tool call in messages[{}]", message)));
  Dict result = call.dict().copy();
  result.set("function", std::move(parsed));
  return result;
}

Dict prepare_message(const Dict& message, size_t index, const ChatDialect& dialect) {
  Dict result = message.copy();
  if (!dialect.developer_role && message.get("role").text().view() == "developer")
    result.set("role", Text("system"));
  const auto known = dialect.roles.find(result.get("role").text().view());
  const ContentForms forms = known == dialect.roles.end() ? ContentForms() : known->second;
  result.set("content", adapt_content(message.get("content"), forms, index));
  if (const Value& calls = message.get("tool_calls"); calls.is_list() && dialect.parsed_arguments) {
    List parsed;
    for (const Value& call : calls.list()) parsed.add(parse_arguments(call, index));
    result.set("tool_calls", std::move(parsed));
  }
  return result;
}

}  // namespace

ChatRequest ChatRequest::from_json(std::string_view json) {
  const Value body = parse_json_value(json, "the chat request");
  if (!body.is_dict()) refuse("a chat request must be a JSON object");
  ChatRequest request;
  const Value& messages = body.dict().get("messages");
  if (!messages.is_list()) refuse("'messages' must be an array");
  for (const Value& message : messages.list()) {
    request.messages.push_back(read_message(message, request.messages.size(), request.has_images));
  }
  if (const Value& tools = body.dict().get("tools"); !tools.is_absent()) {
    if (!tools.is_list()) refuse("'tools' must be an array");
    if (tools.truthy()) request.tools = tools;
  }
  if (const Value& variables = body.dict().get("chat_template_kwargs"); !variables.is_absent()) {
    if (!variables.is_dict()) refuse("'chat_template_kwargs' must be an object");
    for (const auto& [name, value] : variables.dict()) request.set_variable(name.text().view(), value);
  }
  return request;
}

void ChatRequest::add(std::string_view role, std::string_view text) {
  check_utf8(role, "the role");
  check_utf8(text, "the message");
  Dict message;
  message.set("role", make_text(role));
  message.set("content", make_text(text));
  messages.emplace_back(std::move(message));
}

void ChatRequest::set_variable(std::string_view name, Value value) {
  if (name == "messages") refuse("'messages' cannot be set as a variable of the chat template");
  variables.insert_or_assign(std::string(name), std::move(value));
}

List prepare_messages(const ChatRequest& request, const ChatDialect& dialect) {
  List messages;
  for (const Value& message : request.messages)
    messages.add(prepare_message(message.dict(), messages.size(), dialect));
  return messages;
}

}  // namespace ingot
