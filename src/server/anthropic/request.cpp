#include "server/anthropic/request.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <string>
#include <vector>

#include "ingot/tool.hpp"
#include "server/request/api_error.hpp"
#include "server/request/body.hpp"
#include "server/request/chat_input.hpp"
#include "server/request/common_fields.hpp"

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

/// The tools of a request to the Messages API, which its system messages may add to and take from.
class ToolSet {
 public:
  explicit ToolSet(const JsonField& tools);

  /// These take the `tool` of a `tool_addition` or `tool_removal` block.
  void add(const JsonField& tool);
  void remove(const JsonField& tool);
  std::vector<Tool> offered() &&;

 private:
  struct Entry {
    Tool tool;
    bool is_offered = true;
  };

  Entry& find(const JsonField& reference);

  std::vector<Entry> entries_;
  std::map<std::string, size_t> places_;  // In `entries_`, by name.
};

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

void read_content(const JsonField& content, Conversation& conversation);

void read_image(const JsonField& block, Conversation& conversation) {
  if (const JsonField changes = block["transformations"])
    changes["oversized_image"].allow_only(R"("downsize")");
  const JsonField source = block["source"];
  if (source["type"].one_of({"base64", "url"}) == "url")
    return conversation.add_image(read_image_url(source["url"]));
  conversation.add_image("data:" + source["media_type"].string() + ";base64," + source["data"].string());
}

/// A document or a search result.
void read_source(const JsonField& block, Conversation& conversation) {
  if (const JsonField citations = block["citations"]) citations["enabled"].allow_only("false");
  conversation.add_text(block["title"].string_or(""));
  conversation.add_text(block["context"].string_or(""));
  const JsonField source = block["source"];
  if (source.is_string()) {
    conversation.add_text(source.string());
    read_content(block["content"], conversation);
  } else {
    source.skip({"media_type"});
    read_content(source[source["type"].one_of({"text", "content"}) == "text" ? "data" : "content"],
                 conversation);
  }
}

void read_block(const JsonField& block, Conversation& conversation) {
  block.skip({"cache_control", "citations"});
  const std::string& type =
      block["type"].one_of({"text", "image", "document", "search_result", "tool_reference"});
  if (type == "text") return conversation.add_text(block["text"].string());
  if (type == "image") return read_image(block, conversation);
  // Every tool is in the prompt already, deferred or not.
  if (type == "tool_reference") return conversation.add_text(block["tool_name"].string());
  read_source(block, conversation);
}

void read_content(const JsonField& content, Conversation& conversation) {
  if (content.is_string()) return conversation.add_text(content.string());
  for (const JsonField& block : content.items()) read_block(block, conversation);
}

/// Its changes to the tools last, even once its text is no longer `shown`.
void read_system(const JsonField& system, Conversation& conversation, ToolSet& tools, bool shown) {
  const auto add = [&](const std::string& text) {
    if (text.empty() || !shown) return;
    conversation.begin("system");
    conversation.add_text(text);
  };
  if (system.is_string()) return add(system.string());
  system.skip({"cache_control", "citations"});
  for (const JsonField& block : system.items()) {
    const std::string& type = block["type"].one_of({"text", "tool_addition", "tool_removal"});
    if (type != "text") {
      type == "tool_addition" ? tools.add(block["tool"]) : tools.remove(block["tool"]);
      continue;
    }
    // Claude Code opens with a line that is not for the model. It changes, which would defeat the prefix
    // cache.
    const std::string& text = block["text"].string();
    if (!text.starts_with("x-anthropic-billing-header:") || text.find('\n') != std::string::npos) add(text);
  }
}

void read_user_block(const JsonField& block, Conversation& conversation) {
  if (block["type"].string() != "tool_result") {
    conversation.begin("user");
    return read_block(block, conversation);
  }
  block.skip({"cache_control"});
  conversation.begin_result(block["tool_use_id"].string());
  const JsonField status = block["status"];
  if (block["is_error"].boolean_or(false) || (status && status.one_of({"completed", "failed"}) == "failed"))
    conversation.add_text("The call failed.");
  read_content(block["content"], conversation);
}

void read_assistant_block(const JsonField& block, Conversation& conversation) {
  const std::string& type = block["type"].one_of({"text", "tool_use", "thinking", "redacted_thinking"});
  block.skip({"cache_control", "caller", "citations", "data", "signature"});
  if (type == "text") {
    conversation.add_text(block["text"].string());
  } else if (type == "tool_use") {
    conversation.add_call({block["id"].string(), block["name"].string(), block["input"].object().json()});
  } else if (type == "thinking") {  // Only Anthropic can read what it has redacted.
    const std::string text = block["thinking"].string_or("");
    conversation.add_reasoning(text.empty() ? unseal_reasoning(block["signature"].string_or("")) : text);
  }
}

/// Returns the effort that the last system message to name one asks for, or an empty text.
std::string read_messages(const JsonField& messages, Conversation& conversation, ToolSet& tools) {
  if (messages.size() == 0) messages.refuse("must not be empty");
  size_t last_of_user = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages.item(i)["role"].string() == "user") last_of_user = i;
  }
  std::string effort;
  for (size_t i = 0; i < messages.size(); ++i) {
    const JsonField message = messages.item(i);
    const std::string& role = message["role"].one_of({"user", "assistant", "system"});
    const JsonField content = message["content"];
    if (role == "system") {
      const JsonField clear_at = message["clear_at"];
      const bool is_cleared =
          clear_at && clear_at.one_of({"never", "next_user_message"}) != "never" && i < last_of_user;
      read_system(content, conversation, tools, !is_cleared);
      if (const JsonField config = message["output_config"]; config && config["effort"])
        effort = read_effort(config["effort"]);
    } else if (content.is_string() || content.size() == 0) {
      conversation.begin(role);
      read_content(content, conversation);
    } else if (role == "user") {
      for (const JsonField& block : content.items()) read_user_block(block, conversation);
    } else {
      conversation.begin(role);
      for (const JsonField& block : content.items()) read_assistant_block(block, conversation);
    }
  }
  return effort;
}

void read_context_edits(const JsonField& management, Conversation& conversation) {
  int turns = INT_MAX;
  for (const JsonField& edit : management["edits"].items()) {
    edit["type"].one_of({"clear_thinking_20251015"});
    const JsonField keep = edit["keep"];
    if (!keep) {
      turns = 1;
    } else if (keep.is_string()) {
      keep.one_of({"all"});
    } else if (keep["type"].one_of({"all", "thinking_turns"}) != "all") {
      turns = std::min(turns, keep["value"].integer(1, INT_MAX));
    }
  }
  conversation.keep_reasoning(turns);
}

void read_tool_choice(const JsonField& choice, GenerateOptions& options) {
  const std::string& type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type != "auto") options.tool_choice = type == "none" ? ToolChoice::none : ToolChoice::required;
  if (type != "tool") choice["name"].allow_only("null");
  if (type == "tool") options.required_tool = choice["name"].string();
  options.parallel_tool_calls = !choice["disable_parallel_tool_use"].boolean_or(false);
}

/// In this API a model thinks only if the request asks for it.
void read_output_and_thinking(const JsonField& body, const std::string& turn_effort,
                              MessagesRequest& request) {
  GenerateOptions& options = request.completion.options;
  std::string& effort = request.chat.reasoning_effort = "none";
  if (const JsonField format = body["output_format"]) options.json_schema = read_format(format);
  if (const JsonField config = body["output_config"]) {
    config["task_budget"].allow_only("null");
    if (const JsonField level = config["effort"]) effort = read_effort(level);
    if (const JsonField format = config["format"]) options.json_schema = read_format(format);
  }
  if (!turn_effort.empty()) effort = turn_effort;
  const JsonField thinking = body["thinking"];
  if (!thinking) return;
  if (effort == "none") effort = default_effort;
  if (thinking["type"].one_of({"enabled", "adaptive", "disabled"}) == "disabled") effort = "none";
  options.reasoning_budget = read_token_limit(thinking["budget_tokens"]);
  request.shows_thinking = thinking["display"].string_or("") != "omitted";
  thinking.skip({"block_binding"});  // Signatures are bound to nothing.
}

/// The server holds no threads. A request that starts one is complete, and one that continues it is told so
/// in the words that make Anthropic's clients send the whole conversation again.
void check_thread(const JsonField& body) {
  const JsonField thread = body["thread"].free_form();
  if (!thread) return;
  if (thread["type"].one_of({"create", "continue"}) == "create") return body.ignore("thread");
  throw Refusal({404, "'thread' was not found, as the server holds no threads: send the whole conversation",
                 "thread_not_found", "thread"});
}

}  // namespace

MessagesRequest read_messages_request(const JsonField& body) {
  check_thread(body);
  Conversation conversation;
  ToolSet tools(body["tools"]);
  read_system(body["system"], conversation, tools, /*shown=*/true);
  const std::string turn_effort = read_messages(body["messages"], conversation, tools);
  if (const JsonField management = body["context_management"]) read_context_edits(management, conversation);

  const bool prefills = conversation.ends_with("assistant");
  MessagesRequest request;
  request.chat = std::move(conversation).finish(std::move(tools).offered());
  if (prefills) request.chat.variables["continue_final_message"] = "true";
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  options.max_tokens = read_token_limit(body["max_tokens"]);
  if (const JsonField value = body["stop_sequences"]) options.stop = read_stops(value);
  if (const JsonField choice = body["tool_choice"]) read_tool_choice(choice, options);
  read_output_and_thinking(body, turn_effort, request);
  if (prefills && body["thinking"] && request.chat.reasoning_effort != "none")
    body["thinking"].refuse("cannot be on when 'messages' ends with the assistant's turn");
  request.completion.stream = body["stream"].boolean_or(false);
  return request;
}

}  // namespace ingot::server
