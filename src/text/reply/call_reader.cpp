#include "text/reply/call_reader.hpp"

#include <algorithm>

#include "text/chat_json.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {

const Tool* CallReader::find_tool(std::string_view name) const {
  constexpr std::string_view prefix = "functions.";
  const auto found = std::find_if(site_.tools.begin(), site_.tools.end(),
                                  [&](const Tool& tool) { return tool.name == name; });
  if (found != site_.tools.end()) return &*found;
  return name.starts_with(prefix) ? find_tool(name.substr(prefix.size())) : nullptr;
}

bool CallReader::begin(std::string_view name) {
  const Tool* tool = is_tool_name(name) ? find_tool(name) : nullptr;
  if (tool == nullptr) {
    begun_ = site_.proof == CallSite::Proof::marker && is_tool_name(name);
  } else {
    begun_ = site_.proof != CallSite::Proof::offered_lax || !tool->strict;
    schema_ = ToolSchema(tool->parameters);
    strict_ = tool->strict;
    name = tool->name;
  }
  if (begun_) site_.output->call(name);
  ended_ = !begun_;
  return begun_;
}

void CallReader::write_whole(std::string_view json) {
  const jinja::Value string = json.starts_with('"') ? try_json_value(json) : jinja::Value();
  if (string.is_text()) json = string.text().view();
  ReplyInput input;
  input.append(json);
  input.end(/*turn_ended=*/true);
  input.skip(input.over(kSpaces));
  std::string arguments = "{}";
  if (input.at("{")) {
    arguments.clear();
    ValueReader reader({}, &schema_);
    while (input.ready() && !reader.done()) reader.step(input, arguments);
    reader.close(arguments);
  }
  if (json != "null" && json != "[]") keep(json.substr(input.place()));
  write(arguments);
}

void CallReader::end() {
  ended_ = true;
  if (!begun_) return;
  site_.output->mark();
  for (const char byte : kept_) site_.output->text(byte);
  site_.output->mark();
}

}  // namespace ingot
