#include "server/openai_chat.hpp"

#include <fmt/format.h>

#include <climits>
#include <set>

#include "server/common_fields.hpp"

namespace ingot::server {
namespace {

/// The library checks the rest of the messages.
void note_images(const Field& messages, ChatInput& chat) {
  for (const Field& message : messages.items()) {
    const Field content = message["content"];
    if (!content.is_array()) continue;
    for (const Field& part : content.items()) {
      const std::string type = part.is_object() ? part["type"].string() : "text";
      if (type == "image") chat.has_images = true;  // This spelling takes only data URIs.
      if (type != "image_url") continue;
      const Field image = part["image_url"];
      if (image.is_object()) check_detail(image["detail"]);
      chat.note_image(image.is_string() ? image : image["url"]);
    }
  }
}

const std::string& function_name(const Field& tool) {
  tool["type"].one_of({"function"});
  return tool["function"]["name"].string();
}

/// The chat with only the tools that `allowed` names.
std::string narrow_tools(const Field& body, const Field& allowed) {
  std::set<std::string> names;
  for (const Field& tool : allowed.items()) names.insert(function_name(tool));
  std::vector<std::string> tools;
  for (const Field& tool : body["tools"].items()) {
    if (names.erase(function_name(tool)) > 0) tools.push_back(tool.json());
  }
  if (!names.empty()) allowed.refuse(fmt::format("names '{:.80}', which is not in 'tools'", *names.begin()));
  const Field variables = body["chat_template_kwargs"];
  return fmt::format(R"({{"messages":{},"tools":[{}],"chat_template_kwargs":{}}})", body["messages"].json(),
                     fmt::join(tools, ","), variables ? variables.json() : "null");
}

void read_tools(Field& body, ChatInput& chat, GenerateOptions& options) {
  for (const Field& tool : body.take("tools").items()) {
    function_name(tool);
    if (tool["function"]["strict"].flag()) chat.has_strict_tools = true;
  }
  options.parallel_tool_calls = body.take("parallel_tool_calls").flag(true);
  const Field choice = body.take("tool_choice");
  if (!choice) return;
  if (choice.is_string()) {
    options.tool_choice = read_tool_mode(choice);
  } else if (choice["type"].one_of({"function", "allowed_tools"}) == "function") {
    options.tool_choice = ToolChoice::required;
    options.required_tool = function_name(choice);
  } else {
    options.tool_choice = read_tool_mode(choice["allowed_tools"]["mode"]);
    chat.json = narrow_tools(body, choice["allowed_tools"]["tools"]);
  }
}

/// Every server has its own words for thinking, and clients send them all. Off wins over a level.
void read_thinking(Field& body, ChatInput& chat, GenerateOptions& options) {
  bool off = false;
  const auto turn = [&](bool on) {
    off = off || !on;
    if (chat.reasoning_effort.empty()) chat.reasoning_effort = default_effort;
  };
  const auto read_switch = [&](const Field& field) {
    if (field) turn(field.boolean());
  };
  const auto read_level = [&](const Field& field) {
    if (field) chat.reasoning_effort = read_effort(field);
  };
  const auto read_budget = [&](const Field& field) {
    if (field && field.integer(-1, INT_MAX) >= 0) options.reasoning_budget = field.integer(0, INT_MAX);
  };

  read_level(body.take("reasoning_effort"));
  read_switch(body.take("enable_thinking"));
  const Field think = body.take("think");
  think.is_string() ? read_level(think) : read_switch(think);
  for (const char* name :
       {"reasoning_budget", "thinking_budget", "thinking_budget_tokens", "thinking_token_budget"})
    read_budget(body.take(name));
  if (Field thinking = body.take("thinking")) {
    turn(thinking.take("type").one_of({"enabled", "adaptive", "disabled"}) != "disabled");
    read_budget(thinking.take("budget_tokens"));
    thinking.refuse_unread();
  }
  if (Field reasoning = body.take("reasoning")) {
    read_level(reasoning.take("effort"));
    read_switch(reasoning.take("enabled"));
    read_budget(reasoning.take("max_tokens"));
    reasoning.skip({"exclude", "summary"});  // These concern the form of the reply.
    reasoning.refuse_unread();
  }
  const Field variables = body.take("chat_template_kwargs");
  if (variables && !chat.reasoning_effort.empty() && variables["enable_thinking"].equals("false")) off = true;
  if (off) chat.reasoning_effort = "none";
}

}  // namespace

ChatInput read_chat(Field& body, std::string_view json, GenerateOptions& options) {
  ChatInput chat{.json = std::string(json)};
  const Field messages = body.take("messages");
  if (messages.size() == 0) messages.refuse("must not be empty");
  note_images(messages, chat);
  read_tools(body, chat, options);
  read_thinking(body, chat, options);
  body.take("add_special_tokens").allow_only("false");
  chat.add_generation_prompt = body.take("add_generation_prompt").flag(true);
  chat.continue_final_message = body.take("continue_final_message").flag();
  return chat;
}

}  // namespace ingot::server
