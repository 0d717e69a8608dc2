#include "text/chat/adapt.hpp"

#include <algorithm>
#include <vector>

#include "text/chat/inline_reasoning.hpp"
#include "text/chat/json.hpp"
#include "text/jinja/strings.hpp"
#include "text/reply/call_id.hpp"
#include "text/reply/call_markers.hpp"

namespace ingot {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

Value adapt_id(const Value& id, const ChatDialect& dialect) {
  return dialect.long_call_ids || !id.is_text() ? id : jinja::make_text(shorten_call_id(id.text().view()));
}

Value parse_arguments(const Value& arguments, size_t message, bool lenient) {
  if (arguments.text().empty()) return Dict();
  const std::string_view json = arguments.text().view();
  if (!lenient)
    return parse_json_value(json, fmt::format("the arguments of a tool call in messages[{}]", message));
  // A call that was cut short comes back with the rest of the chat, and must not end it.
  const Value parsed = try_json_value(json);
  return parsed.is_dict() ? parsed : with_member(Dict(), "invalid_json", arguments);
}

Value adapt_call(const Value& call, size_t message, const ChatDialect& dialect, bool lenient) {
  Value result = with_member(call, "id", adapt_id(call.dict().get("id"), dialect));
  const Value& function = call.dict().get("function");
  if (!dialect.parsed_arguments || !function.is_dict() || !function.dict().get("arguments").is_text())
    return result;
  const Value arguments = parse_arguments(function.dict().get("arguments"), message, lenient);
  return with_member(result, "function", with_member(function, "arguments", arguments));
}

/// Some clients leave the markers of reasoning and calls in the assistant's text. There they keep their
/// meaning.
Text trust_markers(Text text, const ReplySyntax& syntax) {
  std::vector<std::string_view> markers{syntax.reasoning_open, syntax.reasoning_close, "<tool_call>",
                                        "</tool_call>"};
  if (is_glm(syntax.calls) && text.view().find("<tool_call>") != std::string_view::npos)
    markers.insert(markers.end(), {kGlmKey, kGlmKeyEnd, kGlmValue, kGlmValueEnd});
  for (const std::string_view marker : markers) {
    // Harmony's markers end a message, so they are never text's to write.
    if (marker.empty() || syntax.calls == CallSyntax::harmony ||
        text.view().find(marker) == std::string_view::npos)
      continue;
    text = replace(text, Text::trusted(marker), Text::trusted(marker), -1);
  }
  return text;
}

Text with_quotations_hidden(const Text& text, const ReplySyntax& syntax, bool has_other_reasoning) {
  const size_t bytes =
      inline_reasoning_bytes(text.view(), syntax.reasoning_open, syntax.reasoning_close, has_other_reasoning);
  return text.substr(0, bytes) + hide_quoted_markers(text.substr(bytes), syntax);
}

/// Keeps the template from cutting an answer at a marker of reasoning that the answer only quotes.
void protect_quotations(Dict& message, const ChatDialect& dialect) {
  const bool has_reasoning = message.get(dialect.reasoning_field).truthy();
  const Value content = message.get("content");
  if (content.is_text())
    message.set("content", with_quotations_hidden(content.text(), dialect.syntax, has_reasoning));
  if (!content.is_list()) return;
  List parts;
  for (const Value& part : content.list()) {
    const Value& text = part.dict().get("text");
    parts.add(text.is_text() ? with_member(part, "text",
                                           with_quotations_hidden(text.text(), dialect.syntax, has_reasoning))
                             : part);
  }
  message.set("content", std::move(parts));
}

void adapt_reply(Dict& message, const ChatDialect& dialect, bool for_model) {
  const std::string& field = dialect.reasoning_field;
  for (const std::string_view other : kReasoningFields) {
    if (field.empty() || message.get(field).truthy()) break;
    if (const Value reasoning = message.get(other); reasoning.is_text())
      message.set(field.c_str(), reasoning);
  }
  if (for_model && !dialect.syntax.reasoning_open.empty()) protect_quotations(message, dialect);
  if (const Value& content = message.get("content"); content.is_text()) {
    message.set("content", trust_markers(content.text(), dialect.syntax));
  }
}

Value with_reasoning_part(const Value& content, const Value& reasoning) {
  Dict thinking;
  thinking.set("type", Text::trusted("thinking"));
  thinking.set("thinking", reasoning);
  List parts({Value(std::move(thinking))});
  if (content.is_list()) {
    for (const Value& part : content.list()) parts.add(part);
  } else if (content.truthy()) {
    parts.add(make_text_part(content));
  }
  return parts;
}

void check_images(const Value& message, size_t index, const ChatDialect& dialect) {
  if (!has_image(content_of(message))) return;
  const std::string_view role = role_of(message);
  if (dialect.forms_of(role).images || (role == "tool" && dialect.forms_of("user").images)) return;
  fail(ErrorCode::unsupported,
       "messages[{}] has an image, which this model's chat template cannot show in a '{}' message", index,
       role);
}

/// Where an instruction goes that cannot stand alone: into the user's message next to it, which leaves the
/// earlier prompt and its cache as they are. Otherwise, or at the start, into the first message.
std::vector<size_t> find_hosts(const Messages& messages, const ChatDialect& dialect) {
  const size_t count = messages.size();
  const auto is_user = [&](size_t i) { return i < count && role_of(messages[i]) == "user"; };
  size_t first = 0;
  while (!dialect.system_role && first < count && !is_user(first)) ++first;
  std::vector<size_t> hosts(count);
  for (size_t begin = 0, end = 0; begin < count; begin = end + 1) {
    for (end = begin; end < count && is_instruction(messages[end]);) ++end;
    size_t host = dialect.system_role && !is_instruction(messages[0]) ? count : first;
    if (begin > 0 && is_user(begin - 1)) host = begin - 1;
    if (begin > 0 && is_user(end)) host = end;
    std::fill(hosts.begin() + begin, hosts.begin() + end, host);
    if (end < count) hosts[end] = end;
  }
  return hosts;
}

}  // namespace

Messages adapt_messages(const Messages& messages, const ChatDialect& dialect, bool lenient) {
  Messages result;
  for (const Value& message : messages) {
    const size_t index = result.size();
    Dict adapted = message.dict().copy();
    if (!dialect.developer_role && role_of(message) == "developer")
      adapted.set("role", Text::trusted("system"));
    if (role_of(message) == "assistant") adapt_reply(adapted, dialect, lenient);
    if (const Value& id = message.dict().get("tool_call_id"); id.is_text())
      adapted.set("tool_call_id", adapt_id(id, dialect));
    List calls;
    for (const Value& call : calls_of(message)) calls.add(adapt_call(call, index, dialect, lenient));
    if (!calls.empty()) adapted.set("tool_calls", std::move(calls));
    check_images(result.emplace_back(std::move(adapted)), index, dialect);
  }
  return result;
}

Messages place_instructions(const Messages& messages, const ChatDialect& dialect) {
  if (dialect.later_instructions && dialect.system_role) return messages;
  const std::vector<size_t> hosts = find_hosts(messages, dialect);
  std::vector<std::vector<Value>> contents(messages.size() + 1);  // The last is for a new first message.
  for (size_t i = 0; i < messages.size(); ++i) contents[hosts[i]].push_back(content_of(messages[i]));
  Messages result;
  if (!contents.back().empty()) {
    result.push_back(
        make_message(dialect.system_role ? "system" : "user", join_contents(contents.back(), kParagraph)));
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    if (contents[i].size() == 1) result.push_back(messages[i]);
    if (contents[i].size() > 1)
      result.push_back(with_member(messages[i], "content", join_contents(contents[i], kParagraph)));
  }
  return result;
}

Messages place_result_images(const Messages& messages, const ChatDialect& dialect) {
  if (dialect.forms_of("tool").images) return messages;
  Messages result;
  std::vector<Value> moved;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Value& message = result.emplace_back(messages[i]);
    if (role_of(message) != "tool") continue;
    if (has_image(content_of(message))) {
      List texts;
      for (const Value& part : content_of(message).list()) {
        if (is_image(part)) moved.push_back(part);
        texts.add(is_image(part) ? make_text_part(Text("[The image follows.]")) : part);
      }
      result.back() = with_member(message, "content", std::move(texts));
    }
    if (moved.empty() || (i + 1 < messages.size() && role_of(messages[i + 1]) == "tool")) continue;
    result.push_back(make_message("user", List(std::exchange(moved, {}))));
  }
  return result;
}

List adapt_contents(const Messages& messages, const ChatDialect& dialect, std::vector<size_t>& images) {
  List result;
  for (const Value& message : messages) {
    const ContentForms forms = dialect.forms_of(role_of(message));
    Value content = content_of(message);
    if (content.is_text() && !forms.text) content = List({make_text_part(content)});
    if (content.is_list() && !forms.parts) content = join_contents({content}, "");
    if (has_image(content)) {
      List parts;
      for (const Value& part : content.list()) {
        if (is_image(part)) images.push_back(part.dict().get("index").integer());
        parts.add(with_member(part, "index", {}));
      }
      content = std::move(parts);
    }
    if (dialect.reasoning_as_part && role_of(message) == "assistant") {
      const Value& reasoning = message.dict().get(dialect.reasoning_field);
      if (reasoning.is_text() && reasoning.truthy()) content = with_reasoning_part(content, reasoning);
    }
    result.add(with_member(message, "content", content));
  }
  return result;
}

}  // namespace ingot
