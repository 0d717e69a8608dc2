#include <algorithm>
#include <map>
#include <utility>

#include "text/chat/adapt.hpp"
#include "text/chat/json.hpp"

namespace ingot {
namespace {

using jinja::List;
using jinja::Text;
using jinja::Value;

bool is_result(const Value& message) {
  return role_of(message) == "tool";
}

Value with_contents(const Value& message, const std::vector<Value>& contents, std::string_view separator) {
  return with_member(message, "content", join_contents(contents, separator));
}

void describe_tools(Messages& messages, const std::vector<Value>& tools) {
  jinja::TextBuilder out;
  out << "# Tools\n\nYou can call these functions:\n";
  for (const Value& tool : tools) out << write_json_value(tool.dict().get("function")) << "\n";
  out << Text::trusted(
      "\nTo call a function, write its name and arguments as JSON, like this:\n<tool_call>\n"
      R"({"name": "function_name", "arguments": {"argument_name": "value"}})"
      "\n</tool_call>\nThe result comes back in <tool_response> tags. If you need no function, just answer.");
  if (!is_instruction(messages[0])) messages.insert(messages.begin(), make_message("system", Text()));
  messages[0] = with_contents(messages[0], {content_of(messages[0]), out.finish()}, "\n\n");
}

void write_calls(Value& message) {
  if (calls_of(message).empty()) return;
  std::vector<Value> contents{content_of(message)};
  for (const Value& call : calls_of(message)) {
    const Value& name = function_of(call).get("name");
    const Value& arguments = function_of(call).get("arguments");
    if (!name.is_text()) jinja::refuse("a tool call in the chat has no name");
    jinja::TextBuilder out;
    out << Text::trusted("<tool_call>\n") << R"({"name": )" << write_json_value(name) << R"(, "arguments": )";
    out << (arguments.is_text() ? arguments.text()
                                : write_json_value(arguments.is_absent() ? jinja::Dict() : arguments));
    contents.emplace_back((out << Text::trusted("}\n</tool_call>")).finish());
  }
  message = with_member(with_contents(message, contents, "\n"), "tool_calls", {});
}

/// A run of results becomes one message of the user's, with the message that follows it if that is the
/// user's.
Messages write_results(const Messages& messages) {
  Messages result;
  for (auto message = messages.begin(); message != messages.end();) {
    std::vector<Value> contents;
    for (; message != messages.end() && is_result(*message); ++message) {
      contents.insert(contents.end(), {Text::trusted("<tool_response>"), content_of(*message),
                                       Text::trusted("</tool_response>")});
    }
    if (contents.empty()) {
      result.push_back(*message++);
      continue;
    }
    if (message != messages.end() && role_of(*message) == "user") contents.push_back(content_of(*message++));
    result.push_back(make_message("user", join_contents(contents, "\n")));
  }
  return result;
}

/// Gives each call a message of its own, followed by its result.
Messages separate_calls(const Messages& messages) {
  const auto id_of = [](const Value& item, std::string_view key) {
    const Value& id = item.dict().get(key);
    return id.is_text() ? id.text().view() : std::string_view();
  };
  Messages result;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    const std::vector<Value>& calls = calls_of(message);
    if (calls.size() < 2) {
      result.push_back(message);
      continue;
    }
    std::multimap<std::string_view, Value> results;
    for (; next != messages.end() && is_result(*next); ++next)
      results.emplace(id_of(*next, "tool_call_id"), *next);
    for (const Value& call : calls) {
      const Value host = &call == calls.data() ? message : make_message("assistant", Text());
      result.push_back(with_member(host, "tool_calls", List(std::vector{call})));
      const std::string_view id = id_of(call, "id");
      const auto found = results.lower_bound(id);
      if (found != results.end() && found->first == id) result.push_back(results.extract(found).mapped());
    }
    for (const auto& unmatched : results) result.push_back(unmatched.second);
  }
  return result;
}

/// gpt-oss's template refuses text beside reasoning in a message with calls. Gemma 4's puts such text after
/// the results and closes the turn, which leaves the model nothing to continue.
void move_text_to_reasoning(Messages& messages, const ChatDialect& dialect) {
  const char* field = dialect.reasoning_field.c_str();
  const auto last = std::find_if_not(messages.rbegin(), messages.rend(), is_result);
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    const Value& reasoning = message->dict().get(field);
    const bool clashes = dialect.syntax.calls == CallSyntax::harmony
                             ? reasoning.is_text()
                             : dialect.syntax.calls == CallSyntax::gemma4 && message == last;
    if (!clashes || calls_of(*message).empty() || has_image(content_of(*message))) continue;
    const Value joined =
        join_contents({reasoning.is_text() ? reasoning : Value(), content_of(*message)}, "\n\n");
    *message = with_member(with_member(*message, field, joined), "content", Text());
  }
}

/// Mistral's template writes the system message into the user's, but only if that is the last of all.
void keep_system_message(Messages& messages) {
  const auto user = std::find_if(messages.rbegin(), messages.rend(),
                                 [](const Value& message) { return role_of(message) == "user"; });
  if (role_of(messages[0]) != "system" || user == messages.rend() || user == messages.rbegin()) return;
  *user = with_contents(*user, {content_of(messages[0]), content_of(*user)}, "\n\n");
  messages.erase(messages.begin());
}

}  // namespace

void complete_tool_use(Messages& messages, std::vector<Value>& tools, const ChatDialect& dialect) {
  if (!dialect.shows_calls) std::for_each(messages.begin(), messages.end(), write_calls);
  if (!dialect.shows_tools) {
    messages = write_results(messages);
    if (!tools.empty()) describe_tools(messages, std::exchange(tools, {}));
    return;
  }
  if (!dialect.reasoning_field.empty()) move_text_to_reasoning(messages, dialect);
  if (!dialect.parallel_calls) messages = separate_calls(messages);
  if (!dialect.system_in_tool_loop) keep_system_message(messages);
  for (Value& tool : tools) {
    if (!dialect.needs_description || function_of(tool).get("description").is_text()) continue;
    tool = with_member(tool, "function", with_member(tool.dict().get("function"), "description", Text()));
  }
}

}  // namespace ingot
