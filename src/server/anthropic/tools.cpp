#include "server/anthropic/tools.hpp"

namespace ingot::server {
namespace {

Tool read_client_tool(const JsonField& field) {
  if (const JsonField type = field["type"]) type.one_of({"custom"});
  Tool tool{field["name"].string(), field["description"].string_or(""), field["input_schema"].object().json(),
            field["strict"].boolean_or(false)};
  for (const JsonField& example : field["input_examples"].items())
    tool.description += "\n\nExample input: " + example.object().json();
  field["allowed_callers"].allow_only(R"(["direct"])");
  field.skip({"cache_control", "defer_loading", "eager_input_streaming"});
  return tool;
}

}  // namespace

ToolSet::ToolSet(const JsonField& tools) {
  for (const JsonField& tool : tools.items()) {  // The library refuses a name that is used twice.
    entries_.push_back({read_client_tool(tool)});
    places_[entries_.back().tool.name] = entries_.size() - 1;
  }
}

void ToolSet::add(const JsonField& tool) {
  if (tool["type"].one_of({"tool_reference", "tool_definition"}) == "tool_reference") {
    find(tool).is_offered = true;
    return;
  }
  Tool defined = read_client_tool(tool["definition"]);
  const auto [place, is_new] = places_.emplace(defined.name, entries_.size());
  if (is_new) entries_.emplace_back();
  entries_[place->second] = {std::move(defined)};
}

void ToolSet::remove(const JsonField& tool) {
  tool["type"].one_of({"tool_reference"});
  find(tool).is_offered = false;
}

std::vector<Tool> ToolSet::offered() && {
  std::vector<Tool> tools;
  for (Entry& entry : entries_) {
    if (entry.is_offered) tools.push_back(std::move(entry.tool));
  }
  return tools;
}

ToolSet::Entry& ToolSet::find(const JsonField& reference) {
  const auto place = places_.find(reference["name"].string());
  if (place == places_.end()) reference["name"].refuse("is not the name of a tool");
  return entries_[place->second];
}

}  // namespace ingot::server
