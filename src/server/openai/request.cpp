#include "server/openai/request.hpp"

#include <fmt/core.h>

#include <climits>
#include <set>

#include "base/message_json.hpp"
#include "ingot/generation.hpp"
#include "server/request/chat_input.hpp"
#include "server/request/common_fields.hpp"
#include "server/request/gap.hpp"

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

/// Reads the messages, the tools and the thinking controls.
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

constexpr int max_samples = 128;
constexpr size_t max_choices = 1024;

/// What chats and plain completions have in common.
OpenAiRequest read_generation(const JsonField& body) {
  if (const JsonField model = body["model"]) model.string();
  OpenAiRequest request;
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (const JsonField value = body[name]) options.max_tokens = read_token_limit(value);
  }
  if (const JsonField value = body["min_tokens"]) options.min_tokens = value.integer(0, INT_MAX);
  if (const JsonField value = body["stop"]) options.stop = read_stops(value);
  if (const JsonField value = body["stop_token_ids"]) options.stop_token_ids = value.tokens();
  if (const JsonField format = body["response_format"]) options.json_schema = read_format(format);
  read_structured_outputs(body, options);
  options.ignore_eos = body["ignore_eos"].boolean_or(false);
  if (const JsonField value = body["n"]) request.completion.samples = value.integer(1, max_samples);
  if (const JsonField best_of = body["best_of"]; !best_of.equals("1")) {
    best_of.allow_only(std::to_string(request.completion.samples));
  }
  request.completion.stream = body["stream"].boolean_or(false);
  request.style.tokens_as_ids = body["return_tokens_as_token_ids"].boolean_or(false);
  request.style.lists_ids = body["return_token_ids"].boolean_or(false);
  if (const JsonField stream_options = body["stream_options"]) {
    request.style.include_usage = stream_options["include_usage"].boolean_or(false);
    stream_options.skip({"include_obfuscation"});
    request.style.continuous_usage = stream_options["continuous_usage_stats"].boolean_or(false);
  }
  return request;
}

/// `prompt` is a text, token ids, or an array of either.
std::vector<JsonField> list_prompts(const JsonField& prompt, int samples) {
  if (!prompt.is_array()) return {prompt};
  if (prompt.size() == 0) prompt.refuse("must not be empty");
  if (!prompt.item(0).is_string() && !prompt.item(0).is_array()) return {prompt};
  if (prompt.size() * samples > max_choices)
    prompt.refuse(fmt::format("times 'n' passes the limit of {} choices", max_choices));
  std::vector<JsonField> prompts;
  for (size_t i = 0; i < prompt.size(); ++i) prompts.push_back(prompt.item(i));
  return prompts;
}

}  // namespace

OpenAiRequest read_chat_request(const JsonField& body) {
  OpenAiRequest request = read_generation(body);
  request.style.chat = true;
  request.completion.options.logprobs = read_logprobs(body);
  request.style.logprobs = request.completion.options.logprobs.has_value();
  body["echo"].allow_only("false");
  request.chat = read_chat(body, request.completion.options);
  const JsonField reasoning = body["reasoning"];
  request.style.reasoning =
      body["include_reasoning"].boolean_or(!reasoning || !reasoning["exclude"].boolean_or(false));
  return request;
}

OpenAiRequest read_completion_request(const JsonField& body, const ServedModel& served) {
  constexpr int default_max_tokens = 16;
  OpenAiRequest request = read_generation(body);
  GenerateOptions& options = request.completion.options;
  if (!body.contains("max_tokens") && !body["max_completion_tokens"]) {
    options.max_tokens = std::max(default_max_tokens, options.min_tokens);
  }
  if (const JsonField top = body["logprobs"]; top && !top.equals("false"))
    options.logprobs = top.integer(0, max_top_logprobs);
  request.style.logprobs = options.logprobs.has_value();
  const bool echo = body["echo"].boolean_or(false);
  options.prompt_logprobs = echo && request.style.logprobs;
  const bool add_special = body["add_special_tokens"].boolean_or(true);
  body.skip({"parallel_tool_calls"});
  const std::vector<JsonField> prompts = list_prompts(body["prompt"], request.completion.samples);
  if (const JsonField suffix = body["suffix"]; !suffix.string_or("").empty()) {
    if (prompts.size() > 1 || !prompts[0].is_string()) suffix.refuse("needs 'prompt' to be one text");
    if (echo || !add_special) suffix.refuse("cannot be combined with 'echo' or 'add_special_tokens'");
    set_gap(request.completion, {prompts[0].string(), suffix.string()}, suffix, served);
    return request;
  }

  for (const JsonField& prompt : prompts) {
    const std::string* text = prompt.is_array() ? nullptr : &prompt.string();
    if (text != nullptr && add_special && !echo) {
      request.completion.prompts.emplace_back(*text);
      continue;
    }
    std::vector<Token> tokens =
        text != nullptr ? served.model.tokenizer().encode(*text, add_special) : prompt.tokens();
    if (echo) {
      const bool decodes = text == nullptr && served.has_tokenizer;
      request.style.echoes.push_back({text != nullptr ? *text : "", tokens, decodes});
      if (decodes) request.style.echoes.back().text = served.model.tokenizer().decode(tokens);
    }
    request.completion.prompts.emplace_back(std::move(tokens));
  }
  return request;
}

TokenizeRequest read_tokenize_request(const JsonField& body, const Model& model) {
  TokenizeRequest request{.with_spellings = body["return_token_strs"].boolean_or(false)};
  if (body["messages"]) {
    GenerateOptions unused;
    request.chat = read_chat(body, unused);
  } else {
    request.tokens =
        model.tokenizer().encode(body["prompt"].string(), body["add_special_tokens"].boolean_or(true));
    body.skip({"add_generation_prompt", "continue_final_message",
               "parallel_tool_calls"});  // They concern only chats.
  }
  return request;
}

std::vector<Token> read_detokenize_request(const JsonField& body, const Model& model) {
  const JsonField field = body["tokens"];
  std::vector<Token> tokens = field.tokens();
  const int size = model.tokenizer().size();
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= size) field.item(i).refuse(fmt::format("is not in the vocabulary of {} tokens", size));
  }
  // Here it is false that asks for nothing: special tokens are spelled out.
  body["skip_special_tokens"].allow_only("false");
  return tokens;
}

}  // namespace ingot::server
