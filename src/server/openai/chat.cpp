#include "server/openai/chat.hpp"

#include <fmt/core.h>

#include <climits>
#include <set>

#include "base/message_json.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::server {
namespace {

/// Refuses, by the name of its field, what the server does not take. `read_message` checks the rest.
void check_message(const JsonField& message) {
  message["audio"].allow_only("null");
  if (const JsonField call = message["function_call"]; !message["tool_calls"]) call.allow_only("null");
  const JsonField content = message["content"];
  if (!content.is_array()) return;
  for (const JsonField& part : content.items()) {
    const std::string type = part.is_object() ? part["type"].string() : "text";
    if (type != "image_url" && type != "image") continue;
    const JsonField image = part[type];
    if (image.is_object()) is_low_detail(image["detail"]);
    read_image_url(image.is_string() ? image : image["url"]);
  }
}

void read_chat_messages(const JsonField& messages, ChatInput& chat) {
  messages.skip({"role",
                 "name",
                 "reasoning",
                 "reasoning_content",
                 "thinking",
                 "refusal",
                 "annotations",
                 "parsed",
                 "cache_control",
                 "tool_call_id",
                 "tool_calls.id",
                 "tool_calls.index",
                 "tool_calls.type",
                 "tool_calls.function.name",
                 "tool_calls.function.arguments",
                 "tool_calls.function.parsed_arguments",
                 "content.text",
                 "content.refusal",
                 "content.image",
                 "content.cache_control",
                 "content.prompt_cache_breakpoint"});
  for (const JsonField& message : messages.items()) {
    check_message(message);
    chat.messages.push_back(read_message(message.tree(), chat.messages.size(), chat.image_urls));
  }
}

const std::string& function_name(const JsonField& tool) {
  tool["type"].one_of({"function"});
  return tool["function"]["name"].string();
}

/// The definitions of those of `tools` that `allowed` names.
std::vector<std::string> narrow_tools(const JsonField& tools, const JsonField& allowed) {
  std::set<std::string> names;
  for (const JsonField& tool : allowed.items()) names.insert(function_name(tool));
  std::vector<std::string> definitions;
  for (const JsonField& tool : tools.items()) {
    if (names.erase(function_name(tool)) > 0) definitions.push_back(tool.json());
  }
  if (!names.empty()) allowed.refuse(fmt::format("names '{:.80}', which is not in 'tools'", *names.begin()));
  return definitions;
}

void read_tools(const JsonField& body, ChatInput& chat, GenerateOptions& options) {
  body.skip({"tools.cache_control", "tools.function.description", "tools.function.parameters"});
  for (const JsonField& tool : body["tools"].items()) {
    function_name(tool);
    if (tool["function"]["strict"].boolean_or(false)) chat.has_strict_tools = true;
    chat.tool_definitions.push_back(tool.json());
  }
  options.parallel_tool_calls = body["parallel_tool_calls"].boolean_or(true);
  const JsonField choice = body["tool_choice"];
  if (!choice) return;
  if (choice.is_string()) {
    options.tool_choice = read_tool_mode(choice);
  } else if (choice["type"].one_of({"function", "allowed_tools"}) == "function") {
    options.tool_choice = ToolChoice::required;
    options.required_tool = function_name(choice);
  } else {
    options.tool_choice = read_tool_mode(choice["allowed_tools"]["mode"]);
    chat.tool_definitions = narrow_tools(body["tools"], choice["allowed_tools"]["tools"]);
  }
}

/// Every server has its own words for thinking, and clients send them all. Off wins over a level.
void read_thinking(const JsonField& body, ChatInput& chat, GenerateOptions& options) {
  bool off = false;
  const auto turn = [&](bool on) {
    off = off || !on;
    if (chat.reasoning_effort.empty()) chat.reasoning_effort = default_effort;
  };
  const auto read_switch = [&](const JsonField& field) {
    if (field) turn(field.boolean());
  };
  const auto read_level = [&](const JsonField& field) {
    if (field) chat.reasoning_effort = read_effort(field);
  };
  const auto read_budget = [&](const JsonField& field) {
    if (field && field.integer(-1, INT_MAX) >= 0) options.reasoning_budget = field.integer(0, INT_MAX);
  };

  read_level(body["reasoning_effort"]);
  read_switch(body["enable_thinking"]);
  const JsonField think = body["think"];
  think.is_string() ? read_level(think) : read_switch(think);
  for (const char* name :
       {"reasoning_budget", "thinking_budget", "thinking_budget_tokens", "thinking_token_budget"})
    read_budget(body[name]);
  if (const JsonField thinking = body["thinking"]) {
    turn(thinking["type"].one_of({"enabled", "adaptive", "disabled"}) != "disabled");
    read_budget(thinking["budget_tokens"]);
    for (const char* name : {"keep", "clear_thinking"}) thinking[name].allow_only("null");
  }
  if (const JsonField reasoning = body["reasoning"]) {
    read_level(reasoning["effort"]);
    read_switch(reasoning["enabled"]);
    read_budget(reasoning["max_tokens"]);
    reasoning.skip({"exclude", "summary"});  // These concern the form of the reply.
  }
  const JsonField variables = body["chat_template_kwargs"].free_form();
  if (variables && !chat.reasoning_effort.empty() && variables["enable_thinking"].equals("false")) off = true;
  if (off) chat.reasoning_effort = "none";
}

}  // namespace

ChatInput read_chat(const JsonField& body, GenerateOptions& options) {
  ChatInput chat;
  const JsonField messages = body["messages"];
  if (messages.size() == 0) messages.refuse("must not be empty");
  read_chat_messages(messages, chat);
  read_tools(body, chat, options);
  read_thinking(body, chat, options);
  if (const JsonField variables = body["chat_template_kwargs"]) {
    variables.for_each_member(
        [&](const std::string& name, const JsonField& value) { chat.variables[name] = value.json(); });
  }
  chat.hint_verbosity(read_verbosity(body["verbosity"]));
  body["add_special_tokens"].allow_only("false");
  if (!body["add_generation_prompt"].boolean_or(true)) chat.variables["add_generation_prompt"] = "false";
  if (body["continue_final_message"].boolean_or(false)) chat.variables["continue_final_message"] = "true";
  return chat;
}

}  // namespace ingot::server
