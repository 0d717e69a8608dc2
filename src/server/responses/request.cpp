#include "server/responses/request.hpp"

#include <fmt/core.h>

#include <climits>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "server/request/chat_input.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::server {
namespace {

constexpr const char* custom_parameters =
    R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false})";

std::string plain_name(const std::string& group, const std::string& name) {
  return group.empty() || group.ends_with("__") ? group + name : group + "__" + name;
}

/// Of a call, or of a choice of tool.
std::string plain_name(const JsonField& item) {
  return plain_name(item["namespace"].string_or(""), item["name"].string());
}

std::string join_texts(const JsonField& parts) {
  std::string text;
  parts.skip({"type"});
  for (const JsonField& part : parts.items())
    text.append(text.empty() ? "" : "\n\n").append(part["text"].string());
  return text;
}

bool is_item_reference(const JsonField& item) {
  const JsonField type = item["type"];
  return type ? type.string() == "item_reference" : item["id"] && !item["role"];
}

class Reader {
 public:
  Reader(JsonField body, const ResponseHistory& history) : body_(std::move(body)), history_(history) {}

  ResponsesRequest read() {
    read_tools(body_["tools"]);
    read_input();
    read_tool_choice(body_["tool_choice"]);
    const std::string effort = read_reasoning(body_["reasoning"]);
    read_options();
    if (body_["store"].boolean_or(true)) keep_input();
    for (const char* name :
         {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "previous_response_id",
          "prompt_cache_key", "reasoning", "temperature", "text", "tool_choice", "tools", "top_p"}) {
      if (const JsonField value = body_[name]) request_.style.echoed[name] = value.json();
    }
    request_.chat = std::move(conversation_).finish(std::move(tools_));
    request_.chat.reasoning_effort = effort;
    if (const JsonField text = body_["text"]) request_.chat.hint_verbosity(read_verbosity(text["verbosity"]));
    return std::move(request_);
  }

 private:
  GenerateOptions& options() { return request_.completion.options; }

  void read_tools(const JsonField& tools) {
    for (const JsonField& tool : tools.items()) {
      // Codex offers this by default. It may use only the provider's cache of the web, and there is none.
      if (tool["type"].string() == "web_search" && tool["external_web_access"].equals("false")) {
        body_.ignore("tools[type=web_search]");
        continue;
      }
      if (tool["type"].one_of({"function", "custom", "namespace"}) != "namespace") {
        read_tool(tool, "", "");
        continue;
      }
      // The namespace is described once, with its first tool.
      std::string preface = tool["description"].string_or("");
      const JsonField group = tool["name"];
      constexpr size_t max_group_bytes = 256;  // It is repeated for each tool.
      if (group.string().size() > max_group_bytes)
        group.refuse(fmt::format("passes the limit of {} bytes", max_group_bytes));
      for (const JsonField& member : tool["tools"].items())
        read_tool(member, group.string(), std::exchange(preface, {}));
    }
  }

  void read_tool(const JsonField& field, const std::string& group, const std::string& preface) {
    const bool custom = field["type"].one_of({"function", "custom"}) == "custom";
    const JsonField name = field["name"];
    Tool tool{plain_name(group, name.string()),
              (preface.empty() ? "" : preface + "\n\n") + field["description"].string_or("")};
    if (custom) {
      if (const JsonField format = field["format"]) format["type"].one_of({"text"});
      tool.parameters = custom_parameters;
      tool.strict = true;
    } else {
      if (const JsonField parameters = field["parameters"]) tool.parameters = parameters.object().json();
      tool.strict = field["strict"].boolean_or(false);
    }
    field["allowed_callers"].allow_only(R"(["direct"])");
    field.skip({"defer_loading", "output_schema"});
    if (!request_.style.tools.emplace(tool.name, ClientTool{name.string(), group, custom}).second)
      name.refuse("is used by two tools");
    tools_.push_back(std::move(tool));
  }

  void read_tool_choice(const JsonField& choice) {
    if (!choice) return;
    if (choice.is_string()) {
      options().tool_choice = read_tool_mode(choice);
    } else if (choice["type"].one_of({"function", "custom", "allowed_tools"}) != "allowed_tools") {
      options().tool_choice = ToolChoice::required;
      options().required_tool = plain_name(choice);
    } else {
      options().tool_choice = read_tool_mode(choice["mode"]);
      std::set<std::string> allowed;
      choice.skip({"tools.type"});
      for (const JsonField& tool : choice["tools"].items()) {
        if (!request_.style.tools.contains(*allowed.insert(plain_name(tool)).first))
          tool.refuse("is not in 'tools'");
      }
      std::erase_if(tools_, [&](const Tool& tool) { return !allowed.contains(tool.name); });
    }
  }

  void read_input() {
    if (const std::string instructions = body_["instructions"].string_or(""); !instructions.empty()) {
      conversation_.begin("system");
      conversation_.add_text(instructions);
    }
    for (const auto& items : history_.earlier) read_stored(*items);
    const JsonField input = body_["input"];
    if (!history_.earlier.empty() && (!input || input.equals("[]"))) return;
    if (input.is_string()) {
      conversation_.begin("user");
      conversation_.add_text(input.string());
    } else if (input.size() == 0 && !conversation_.ends_with("system")) {
      input.refuse("must not be empty");
    } else {
      for (const JsonField& item : input.items()) read_item(item);
    }
  }

  void read_stored(const StoredItems& items) {
    const JsonField list = parse_body(fmt::format(R"({{"stored":[{}]}})", items.json()));
    for (const JsonField& item : list["stored"].items()) read_item(item);
  }

  /// The instructions are left out, as each request gives its own.
  void keep_input() {
    const JsonField input = body_["input"];
    std::string json;
    if (input.is_string()) {
      json = fmt::format(R"({{"role":"user","content":{}}})", input.json());
    } else {
      for (const JsonField& item : input.items())
        json.append(json.empty() ? "" : ",")
            .append(is_item_reference(item) ? referenced(item).json() : item.json());
    }
    ItemList& conversation = request_.style.stored.emplace().conversation = history_.earlier;
    if (!json.empty()) conversation.push_back(std::make_shared<StoredItems>(std::move(json)));
  }

  const StoredItems& referenced(const JsonField& item) const {
    return *history_.referenced.at(item["id"].string());
  }

  void read_item(const JsonField& item) {
    if (is_item_reference(item)) return read_stored(referenced(item));
    item.skip(
        {"id", "status", "phase", "caller", "name", "namespace", "summary", "encrypted_content", "role"});
    const JsonField field = item["type"];
    const std::string type = field.string_or("message");
    if (field) {
      field.one_of({"message", "reasoning", "additional_tools", "function_call", "function_call_output",
                    "custom_tool_call", "custom_tool_call_output", "local_shell_call",
                    "local_shell_call_output", "shell_call", "shell_call_output", "apply_patch_call",
                    "apply_patch_call_output"});
    }
    if (type == "message") {
      conversation_.begin(item["role"].one_of({"user", "assistant", "system", "developer"}));
      read_content(item["content"]);
    } else if (type == "reasoning") {
      std::string text = join_texts(item["content"]);
      if (text.empty()) text = unseal_reasoning(item["encrypted_content"].string_or(""));
      conversation_.add_reasoning(text.empty() ? join_texts(item["summary"]) : text);
    } else if (type == "additional_tools") {
      read_tools(item["tools"]);
    } else {
      type.ends_with("_call") ? read_call(item, type) : read_result(item, type);
    }
  }

  /// Calls to built-in tools are in histories that began elsewhere. The model sees them as functions.
  void read_call(const JsonField& item, const std::string& type) {
    ToolCall call{.id = item["call_id"].string()};
    if (type == "function_call") {
      call.name = plain_name(item);
      call.arguments = item["arguments"].string();
    } else if (type == "custom_tool_call") {
      call.name = plain_name(item);
      call.arguments = fmt::format(R"({{"input":{}}})", quote(item["input"].string()));
    } else {
      call.name = type.substr(0, type.rfind('_'));
      call.arguments = item[type == "apply_patch_call" ? "operation" : "action"].object().json();
    }
    conversation_.add_call(std::move(call));
  }

  void read_result(const JsonField& item, const std::string& type) {
    conversation_.begin_result(
        item[type == "local_shell_call_output" && !item["call_id"] ? "id" : "call_id"].string());
    if (type == "shell_call_output") return conversation_.add_text(item["output"].json());
    if (type != "apply_patch_call_output") return read_content(item["output"]);
    conversation_.add_text(item["status"].string());
    conversation_.add_text(item["output"].string_or(""));
  }

  void read_content(const JsonField& content) {
    content.skip({"annotations", "logprobs", "prompt_cache_breakpoint"});
    if (!content.is_array()) return conversation_.add_text(content.string());
    for (const JsonField& part : content.items()) {
      const std::string& type =
          part["type"].one_of({"input_text", "output_text", "text", "refusal", "input_image"});
      if (type != "input_image") {
        conversation_.add_text(part[type == "refusal" ? "refusal" : "text"].string());
      } else {
        part["file_id"].allow_only("null");
        conversation_.add_image(read_image_url(part["image_url"]), is_low_detail(part["detail"]));
      }
    }
  }

  /// Returns the effort.
  std::string read_reasoning(const JsonField& reasoning) {
    if (!reasoning) return {};
    for (const char* name : {"summary", "generate_summary"})
      request_.style.summary |= reasoning[name].string_or("none") != "none";
    const JsonField context = reasoning["context"];
    if (context && context.one_of({"auto", "all_turns", "current_turn"}) == "current_turn")
      conversation_.keep_reasoning(conversation_.ends_with("user") ? 0 : 1);
    reasoning["mode"].allow_only(R"("standard")");
    for (const char* name : {"max_tokens", "budget_tokens", "enabled", "exclude"})
      reasoning[name].allow_only("null");
    const JsonField effort = reasoning["effort"];
    return effort ? read_effort(effort) : "";
  }

  void read_options() {
    options().sampling = read_sampling(body_);
    options().max_tokens = read_token_limit(body_["max_output_tokens"]);
    options().reasoning_budget = read_token_limit(body_["reasoning_budget"]);
    options().parallel_tool_calls = body_["parallel_tool_calls"].boolean_or(true);
    request_.completion.stream = body_["stream"].boolean_or(false);
    if (const JsonField text = body_["text"]) {
      if (const JsonField format = text["format"]) options().json_schema = read_format(format);
    }
    for (const JsonField& extra : body_["include"].items()) {  // The others concern hosted tools.
      if (extra.string() == "reasoning.encrypted_content") request_.style.encrypted_reasoning = true;
      if (extra.string() == "message.output_text.logprobs")
        extra.refuse("asks for logprobs, which only chat completions give", JsonFault::unsupported_value);
    }
  }

  JsonField body_;
  const ResponseHistory& history_;
  Conversation conversation_;
  std::vector<Tool> tools_;
  ResponsesRequest request_;
};

constexpr size_t max_recalled_bytes = size_t{32} << 20;  // As much as a request could have sent itself.

[[noreturn]] void refuse_unstored(const JsonField& id, std::string_view as, std::string code) {
  refuse_field(
      id,
      fmt::format("is '{:.80}', which was not found: the server keeps only recent responses, each for "
                  "its own key, user and cache_salt, and none with 'store' off; send {}",
                  id.string(), as),
      std::move(code));
}

}  // namespace

ResponsesRequest read_responses_request(const JsonField& body, const ResponseHistory& history) {
  return Reader(body, history).read();
}

ResponseHistory recall_history(const JsonField& body, const Caller& caller, ResponseStore& store) {
  ResponseHistory history;
  const auto find = [&](const JsonField& id) {
    const auto response = store.find(caller.credential, id.string());
    return response && response->caller.scope == caller.scope ? response : nullptr;
  };
  const auto count = [&](const StoredItems& items, const JsonField& id) {
    history.bytes += items.json().size();
    if (history.bytes <= max_recalled_bytes) return;
    id.refuse(fmt::format("makes the stored items of the request pass the limit of {}",
                          format_bytes(max_recalled_bytes)));
  };

  if (const JsonField id = body["previous_response_id"]) {
    const auto previous = find(id);
    if (!previous || previous->id != id.string())
      refuse_unstored(id, "the whole conversation", "previous_response_not_found");
    history.earlier = previous->conversation;
    for (const auto& items : history.earlier) count(*items, id);
  }
  const JsonField input = body["input"];
  if (!input.is_array()) return history;
  for (const JsonField& item : input.items()) {
    if (!is_item_reference(item)) continue;
    const JsonField id = item["id"];
    const auto owner = find(id);
    if (!owner || !owner->output.contains(id.string()))
      refuse_unstored(id, "the item itself and not an item_reference", "item_not_found");
    count(*(history.referenced[id.string()] = owner->output.at(id.string())), id);
  }
  return history;
}

}  // namespace ingot::server
