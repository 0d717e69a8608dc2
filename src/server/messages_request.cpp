#include "server/messages_request.hpp"

#include <algorithm>
#include <climits>

#include "server/base64.hpp"
#include "server/common_fields.hpp"
#include "server/conversation.hpp"

namespace ingot::server {
namespace {

void read_content(const Field& content, Conversation& conversation);

void read_image(const Field& block, Conversation& conversation) {
  if (const Field changes = block["transformations"]) changes["oversized_image"].allow_only(R"("downsize")");
  const Field source = block["source"];
  if (source["type"].one_of({"base64", "url"}) == "url") return conversation.add_image(source["url"]);
  conversation.add_image_data(source["media_type"].string(), source["data"].string());
}

/// A document or a search result.
void read_source(const Field& block, Conversation& conversation) {
  if (const Field citations = block["citations"]) citations["enabled"].allow_only("false");
  conversation.add_text(block["title"].string_or(""));
  conversation.add_text(block["context"].string_or(""));
  const Field source = block["source"];
  if (source.is_string()) {
    conversation.add_text(source.string());
    read_content(block["content"], conversation);
  } else {
    read_content(source[source["type"].one_of({"text", "content"}) == "text" ? "data" : "content"],
                 conversation);
  }
}

void read_block(const Field& block, Conversation& conversation) {
  const std::string& type =
      block["type"].one_of({"text", "image", "document", "search_result", "tool_reference"});
  if (type == "text") return conversation.add_text(block["text"].string());
  if (type == "image") return read_image(block, conversation);
  // Every tool is in the prompt already, deferred or not.
  if (type == "tool_reference") return conversation.add_text(block["tool_name"].string());
  read_source(block, conversation);
}

void read_content(const Field& content, Conversation& conversation) {
  if (content.is_string()) return conversation.add_text(content.string());
  for (const Field& block : content.items()) read_block(block, conversation);
}

void read_system(const Field& system, Conversation& conversation) {
  const auto add = [&](const std::string& text) {
    if (text.empty()) return;
    conversation.begin("system");
    conversation.add_text(text);
  };
  if (system.is_string()) return add(system.string());
  for (const Field& block : system.items()) {
    block["type"].one_of({"text"});
    // Claude Code opens with a line that is not for the model. It changes, which would defeat the prefix
    // cache.
    const std::string& text = block["text"].string();
    if (!text.starts_with("x-anthropic-billing-header:") || text.find('\n') != std::string::npos) add(text);
  }
}

void read_user_block(const Field& block, Conversation& conversation) {
  if (block["type"].string() != "tool_result") {
    conversation.begin("user");
    return read_block(block, conversation);
  }
  conversation.begin_result(block["tool_use_id"].string());
  const Field status = block["status"];
  if (block["is_error"].flag() || (status && status.one_of({"completed", "failed"}) == "failed"))
    conversation.add_text("The call failed.");
  read_content(block["content"], conversation);
}

void read_assistant_block(const Field& block, Conversation& conversation) {
  const std::string& type = block["type"].one_of({"text", "tool_use", "thinking", "redacted_thinking"});
  if (type == "text") {
    conversation.add_text(block["text"].string());
  } else if (type == "tool_use") {
    conversation.add_call({block["id"].string(), block["name"].string(), block["input"].object_json()});
  } else if (type == "thinking") {  // Only Anthropic can read what it has redacted.
    const std::string text = block["thinking"].string_or("");
    conversation.add_reasoning(text.empty() ? unseal_reasoning(block["signature"].string_or("")) : text);
  }
}

void read_messages(const Field& messages, Conversation& conversation) {
  if (messages.size() == 0) messages.refuse("must not be empty");
  for (const Field& message : messages.items()) {
    const std::string& role = message["role"].one_of({"user", "assistant", "system"});
    const Field content = message["content"];
    if (role == "system") {
      read_system(content, conversation);
    } else if (content.is_string() || content.size() == 0) {
      conversation.begin(role);
      read_content(content, conversation);
    } else if (role == "user") {
      for (const Field& block : content.items()) read_user_block(block, conversation);
    } else {
      conversation.begin(role);
      for (const Field& block : content.items()) read_assistant_block(block, conversation);
    }
  }
}

void read_context_edits(Field management, Conversation& conversation) {
  int turns = INT_MAX;
  for (Field edit : management.take("edits").items()) {
    edit.take("type").one_of({"clear_thinking_20251015"});
    const Field keep = edit.take("keep");
    edit.refuse_unread();
    if (!keep) {
      turns = 1;
    } else if (keep.is_string()) {
      keep.one_of({"all"});
    } else if (keep["type"].one_of({"all", "thinking_turns"}) != "all") {
      turns = std::min(turns, keep["value"].integer(1, INT_MAX));
    }
  }
  management.refuse_unread();
  conversation.keep_reasoning(turns);
}

Tool read_tool(Field field) {
  if (const Field type = field.take("type")) type.one_of({"custom"});
  Tool tool{field.take("name").string(), field.take("description").string_or(""),
            field.take("input_schema").object_json(), field.take("strict").flag()};
  for (const Field& example : field.take("input_examples").items())
    tool.description += "\n\nExample input: " + example.object_json();
  field.take("allowed_callers").allow_only(R"(["direct"])");
  field.skip({"cache_control", "defer_loading", "eager_input_streaming"});
  field.refuse_unread();
  return tool;
}

void read_tool_choice(Field choice, GenerateOptions& options) {
  const std::string& type = choice.take("type").one_of({"auto", "any", "tool", "none"});
  if (type != "auto") options.tool_choice = type == "none" ? ToolChoice::none : ToolChoice::required;
  if (type == "tool") options.required_tool = choice.take("name").string();
  options.parallel_tool_calls = !choice.take("disable_parallel_tool_use").flag();
  choice.refuse_unread();
}

/// In this API a model thinks only if the request asks for it.
void read_output_and_thinking(Field& body, MessagesRequest& request) {
  GenerateOptions& options = request.completion.options;
  std::string& effort = request.chat.reasoning_effort = "none";
  if (const Field format = body.take("output_format")) options.json_schema = read_format(format);
  if (Field config = body.take("output_config")) {
    if (const Field level = config.take("effort")) effort = read_effort(level);
    if (const Field format = config.take("format")) options.json_schema = read_format(format);
    config.refuse_unread();
  }
  Field thinking = body.take("thinking");
  if (!thinking) return;
  if (effort == "none") effort = default_effort;
  if (thinking.take("type").one_of({"enabled", "adaptive", "disabled"}) == "disabled") effort = "none";
  if (const Field budget = thinking.take("budget_tokens"))
    options.reasoning_budget = budget.integer(0, INT_MAX);
  request.shows_thinking = thinking.take("display").string_or("") != "omitted";
  thinking.skip({"block_binding"});  // Signatures are bound to nothing.
  thinking.refuse_unread();
}

}  // namespace

MessagesRequest read_messages_request(std::string_view json) {
  Field body = Field::parse(json);
  Conversation conversation;
  read_system(body.take("system"), conversation);
  read_messages(body.take("messages"), conversation);
  if (const Field management = body.take("context_management")) read_context_edits(management, conversation);
  std::vector<Tool> tools;
  for (const Field& tool : body.take("tools").items()) tools.push_back(read_tool(tool));

  const bool prefills = conversation.ends_with("assistant");
  MessagesRequest request;
  request.chat = std::move(conversation).finish(tools);
  request.chat.continue_final_message = prefills;
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  if (const Field value = body.take("max_tokens")) options.max_tokens = value.integer(0, INT_MAX);
  if (const Field value = body.take("stop_sequences")) options.stop = read_stops(value);
  if (const Field choice = body.take("tool_choice")) read_tool_choice(choice, options);
  read_output_and_thinking(body, request);
  if (prefills && body["thinking"] && request.chat.reasoning_effort != "none")
    body["thinking"].refuse("cannot be on when 'messages' ends with the assistant's turn");
  request.completion.stream = body.take("stream").flag();
  body.take("mcp_servers").allow_only("[]");
  body.skip({"model", "metadata", "cache_control", "service_tier", "speed", "inference_geo", "diagnostics",
             "betas", "anthropic_beta", "anthropic_version"});
  body.refuse_unread();
  return request;
}

}  // namespace ingot::server
