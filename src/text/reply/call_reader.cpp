#include "text/reply/call_reader.hpp"

#include <algorithm>

#include "text/chat/json.hpp"
#include "text/reply/tool_name.hpp"
#include "text/reply/value_reader.hpp"

namespace ingot {

const Tool* CallReader::find_tool(std::string_view name) const {
  constexpr std::string_view prefix = "functions.";
  const auto named = [&](std::string_view wanted) {
    const auto found = std::ranges::find(site_.tools, wanted, &Tool::name);
    return found == site_.tools.end() ? nullptr : &*found;
  };
  const Tool* tool = named(name);
  return !tool && name.starts_with(prefix) ? named(name.substr(prefix.size())) : tool;
}

bool CallReader::begin(std::string_view name) {
  const Tool* tool = is_tool_name(name) ? find_tool(name) : nullptr;
  if (tool == nullptr) {
    begun_ = site_.proof == CallSite::Proof::marker && is_tool_name(name);
  } else {
    begun_ = site_.proof != CallSite::Proof::offered_lax || !tool->strict;
    strict_ = tool->strict;
    name = tool->name;
  }
  schema_ = &site_.schemas->try_emplace(tool, tool ? std::string_view(tool->parameters) : "{}").first->second;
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
    ValueReader reader({}, schema_);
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
