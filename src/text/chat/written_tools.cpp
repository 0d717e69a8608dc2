#include "text/chat/written_tools.hpp"

#include <utility>

#include "text/chat/inline_reasoning.hpp"
#include "text/chat/json.hpp"
#include "text/jinja/print.hpp"
#include "text/reply/call_markers.hpp"

namespace ingot {
namespace {

using jinja::Text;
using jinja::TextBuilder;
using jinja::Value;

void write_keywords(TextBuilder& out, const Value& arguments) {
  if (!arguments.is_dict()) {
    if (!arguments.is_absent()) out << jinja::to_text(arguments);
    return;
  }
  std::string_view separator;
  for (const auto& [key, value] : arguments.dict()) {
    // As LFM2's later templates have it, but with strings escaped.
    const bool is_json = value.is_text() || value.is_dict();
    out << std::exchange(separator, ", ") << key.text() << "="
        << (is_json ? write_json_value(value) : jinja::to_repr(value));
  }
}

/// Without the markers of its block.
void write_call(TextBuilder& out, const jinja::Dict& function, CallSyntax syntax) {
  const Value& name = function.get("name");
  const Value& arguments = function.get("arguments");
  if (!name.is_text()) jinja::refuse("a tool call in the chat has no name");
  if (syntax == CallSyntax::lfm2) {
    write_keywords(out << name.text() << "(", arguments);
    out << ")";
    return;
  }
  const Text json = arguments.is_text() ? arguments.text()
                                        : write_json_value(arguments.is_absent() ? jinja::Dict() : arguments);
  if (!is_deepseek(syntax)) {
    out << R"({"name": )" << write_json_value(name) << R"(, "arguments": )" << json << "}";
    return;
  }
  out << Text::trusted(kDeepSeekCall);
  if (syntax == CallSyntax::deepseek_v3) {
    out << "function" << Text::trusted(kDeepSeekSeparator) << name.text() << "\n```json\n" << json << "\n```";
  } else {
    out << name.text() << Text::trusted(kDeepSeekSeparator) << json;
  }
  out << Text::trusted(kDeepSeekCallEnd);
}

Text calls_text(const std::vector<Value>& calls, CallSyntax syntax) {
  struct Frame {
    std::string_view before;
    std::string_view between;
    std::string_view after;
  };
  Frame frame{"[", ", ", "]"};
  if (syntax == CallSyntax::hermes) frame = {"\n", "\n</tool_call>\n<tool_call>\n", "\n"};
  if (is_deepseek(syntax)) frame = {"", syntax == CallSyntax::deepseek_v3 ? "\n" : "", ""};
  const CallMarkers markers = markers_of(syntax);
  TextBuilder out;
  out << Text::trusted(markers.open);
  for (const Value& call : calls) {
    out << Text::trusted(&call == calls.data() ? frame.before : frame.between);
    write_call(out, function_of(call), syntax);
  }
  return (out << Text::trusted(frame.after) << Text::trusted(markers.close)).finish();
}

Value& first_instruction(Messages& messages) {
  if (!is_instruction(messages[0])) messages.insert(messages.begin(), make_message("system", Text()));
  return messages[0];
}

}  // namespace

void describe_tools(Messages& messages, const std::vector<Value>& tools, CallSyntax syntax) {
  const Value example =
      try_json_value(R"({"name": "function_name", "arguments": {"argument_name": "value"}})");
  TextBuilder out;
  out << "# Tools\n\nYou can call these functions:\n";
  for (const Value& tool : tools) out << write_json_value(tool.dict().get("function")) << "\n";
  out << "\nTo call a function, write its name and arguments as JSON, like this:\n"
      << calls_text({example}, syntax) << "\n";
  if (syntax == CallSyntax::hermes) out << Text::trusted("The result comes back in <tool_response> tags. ");
  out << "If you need no function, just answer.";
  Value& system = first_instruction(messages);
  system = with_member(system, "content", join_contents({content_of(system), out.finish()}, kParagraph));
}

void attach_tools(Messages& messages, const std::vector<Value>& tools) {
  jinja::List functions;
  for (const Value& tool : tools) functions.add(tool.dict().get("function"));
  Value& system = first_instruction(messages);
  system = with_member(system, "role", Text::trusted("system"));
  system = with_member(system, "tools", write_json_value(std::move(functions)));
}

void write_calls(Value& message, const ReplySyntax& syntax) {
  if (calls_of(message).empty()) return;
  const Text calls = hide_quoted_markers(calls_text(calls_of(message), syntax.calls), syntax);
  const Value content =
      join_contents({content_of(message), calls}, syntax.calls == CallSyntax::hermes ? "\n" : "");
  message = with_member(with_member(message, "content", content), "tool_calls", {});
}

Messages write_results(const Messages& messages) {
  Messages result;
  for (auto message = messages.begin(); message != messages.end();) {
    std::vector<Value> contents;
    for (; message != messages.end() && role_of(*message) == "tool"; ++message) {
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

}  // namespace ingot
