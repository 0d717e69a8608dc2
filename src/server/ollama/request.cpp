#include "server/ollama/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <map>
#include <string>
#include <utility>

#include "base/encodings.hpp"
#include "server/ollama/fields.hpp"
#include "server/request/common_fields.hpp"
#include "server/request/gap.hpp"

namespace ingot::server {
namespace {

/// Ollama's penalties look back `repeat_last_n` tokens. Ours have no window.
void read_penalty_window(const JsonField& window, int context_tokens, Sampling& sampling) {
  constexpr int ollamas_default = 64;  // Clients send it without being asked to.
  const int tokens = window ? window.integer(-1, INT_MAX) : -1;
  if (tokens == -1 || tokens >= context_tokens) return;
  if (tokens == ollamas_default) return window.ignore(window.name());
  if (tokens != 0) {
    window.refuse("is not supported, other than as 0 for no penalties or -1 for the whole context",
                  JsonFault::unsupported_value);
  }
  turn_off_penalties(sampling);
}

void read_model_options(const JsonField& given, const Model& model, GenerateOptions& options) {
  options.sampling = read_sampling(given, options.sampling);
  read_penalty_window(given["repeat_last_n"], model.context_tokens(), options.sampling);
  for (const char* name : {"num_predict", "max_tokens"}) {
    const JsonField field = given[name];
    const int limit = read_token_limit(field).value_or(0);
    if (limit == 0) continue;  // Ollama's Go types cannot tell 0 from a limit that is left out.
    if (options.max_tokens.value_or(limit) != limit) field.refuse("contradicts 'options.num_predict'");
    options.max_tokens = limit;
  }
  if (const JsonField stop = given["stop"]) options.stop = read_stops(stop);
  for (const char* name : {"typical_p", "tfs_z"}) given[name].allow_only("1");
  given["mirostat"].allow_only("0");
  given["penalize_newline"].allow_only("true");
  given.skip({"mirostat_eta", "mirostat_tau"});
  // These set up Ollama's runner. The first says where it cuts a long prompt, which is refused here.
  given.skip({"num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "draft_num_predict", "numa",
              "low_vram", "f16_kv", "use_mmap", "use_mlock", "logits_all", "vocab_only", "embedding_only"});
}

/// What both routes read.
OllamaRequest read_shared_fields(const JsonField& body, const Model& model) {
  if (const JsonField name = body["model"]) name.string();
  OllamaRequest request;
  request.completion.stream = body["stream"].boolean_or(true);
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  if (const JsonField given = body["options"]) read_model_options(given, model, options);
  request.window_tokens = read_num_ctx(body);
  if (const JsonField format = body["format"]; format.is_object()) {
    options.json_schema = format.json();
  } else if (format.equals(R"("json")")) {
    options.json_schema = any_object_schema;
  } else if (format && !format.equals(R"("")")) {
    format.refuse(R"(must be "json" or a JSON Schema object)");
  }
  options.logprobs = read_logprobs(body);
  for (const char* name : {"truncate", "shift"}) {
    if (body[name].boolean_or(false)) body.ignore(name);
  }
  body["_debug_render_only"].allow_only("false");
  return request;
}

/// In this API a model that can think does so unless it is told not to. A message that is continued keeps to
/// what it has begun.
std::string read_think(const JsonField& think, const Model& model, bool continues) {
  if (!think) return model.can_reason() && !continues ? default_effort : "";
  if (think.equals("false") || think.equals(R"("none")")) return "none";
  if (!think.equals("true") && !think.is_string())
    think.refuse(R"(must be true, false or a level such as "low")", JsonFault::wrong_type);
  std::string effort = think.is_string() ? read_effort(think) : default_effort;
  if (!model.can_reason()) {
    think.refuse("asks for thinking, but this model does not reason: leave it out, or set it to false",
                 JsonFault::unsupported_value);
  }
  return effort;
}

/// The images come first, as in Ollama. They are bare base64, so none can name a file or a host.
void add_images_and_text(const JsonField& images, std::string_view text, Conversation& conversation) {
  for (const JsonField& image : images.items()) conversation.add_image("data:;base64," + image.string());
  conversation.add_text(text);
}

/// Pairs results with calls. Most clients send no ids: a result names its tool, or relies on its order.
class OpenCalls {
 public:
  /// Gives the call an id if it has none.
  void add(ToolCall& call) {
    if (call.id.empty()) call.id = fmt::format("call_{}", count_);
    for (const std::string& key : {"id " + call.id, "name " + call.name}) places_.emplace(key, count_);
    ids_[count_++] = call.id;
  }

  void clear() {
    ids_.clear();
    places_.clear();
  }

  /// The id of the call that a result answers, or `id` if there is no such call.
  std::string answer(const std::string& id, const std::string& name) {
    for (const std::string& key : {"id " + id, "name " + name}) {
      auto place = places_.lower_bound(key);
      while (place != places_.end() && place->first == key) {
        auto open = ids_.extract(place->second);
        place = places_.erase(place);
        if (open) return std::move(open.mapped());
      }
    }
    return ids_.empty() ? id : ids_.extract(ids_.begin()).mapped();
  }

 private:
  size_t count_ = 0;
  std::map<size_t, std::string> ids_;          // Of the calls that have no result, by their number.
  std::multimap<std::string, size_t> places_;  // Those numbers, by id and by name.
};

ToolCall read_past_call(const JsonField& call) {
  call.skip({"type", "function.index"});
  const JsonField arguments = call["function"]["arguments"];
  return {call["id"].string_or(""), call["function"]["name"].string(),
          arguments ? arguments.object().json() : "{}"};
}

/// Returns whether the last message is one of the assistant's that the reply is to continue.
bool read_turns(const JsonField& messages, Conversation& conversation) {
  OpenCalls open_calls;
  bool continues = false;
  for (const JsonField& message : messages.items()) {
    const std::string role = lower_case(message["role"].string());
    const std::string content = message["content"].string_or("");
    const std::string thinking = message["thinking"].string_or("");
    const JsonField calls = message["tool_calls"];
    const bool has_calls = message.enabled("tool_calls");
    if (role != "assistant") calls.allow_only("[]");
    // Front ends send the empty message that they are about to fill.
    if (role == "assistant" && content.empty() && thinking.empty() && !has_calls &&
        !message.enabled("images"))
      continue;
    if (role == "tool") {
      conversation.begin_result(
          open_calls.answer(message["tool_call_id"].string_or(""), message["tool_name"].string_or("")));
    } else {
      if (role == "assistant" && !conversation.ends_with(role)) open_calls.clear();
      conversation.begin(role);
    }
    add_images_and_text(message["images"], content, conversation);
    continues = role == "assistant" && !has_calls;
    if (role != "assistant") continue;
    conversation.add_reasoning(thinking);
    for (const JsonField& item : calls.items()) {
      ToolCall call = read_past_call(item);
      open_calls.add(call);
      conversation.add_call(std::move(call));
    }
  }
  messages.skip({"images", "tool_call_id", "tool_name"});
  return continues;
}

std::vector<Tool> read_offered_tools(const JsonField& tools) {
  std::vector<Tool> offered;
  for (const JsonField& item : tools.items()) {
    if (!item["type"].string_or("").empty()) item["type"].one_of({"function"});
    const JsonField function = item["function"];
    Tool& tool = offered.emplace_back(Tool{function["name"].string(), function["description"].string_or("")});
    if (const JsonField parameters = function["parameters"]) tool.parameters = parameters.object().json();
    tool.strict = function["strict"].boolean_or(false);
  }
  return offered;
}

/// Refuses the fields that need the chat template, which `cause` turns off.
void refuse_chat_fields(const JsonField& body, std::string_view cause) {
  for (const char* name : {"system", "images", "context", "think"}) {
    if (body.enabled(name)) body[name].refuse(fmt::format("cannot be combined with {}", cause));
    body.skip({name});
  }
}

}  // namespace

OllamaRequest read_ollama_chat(const JsonField& body, const Model& model) {
  OllamaRequest request = read_shared_fields(body, model);
  request.is_chat = true;
  refuse_in_place_of(body, "prompt", "messages", "/api/generate");
  Conversation conversation;
  const bool continues = read_turns(body["messages"], conversation);
  ChatInput chat = std::move(conversation).finish(read_offered_tools(body["tools"]));
  if (continues) chat.variables["continue_final_message"] = "true";
  chat.reasoning_effort = read_think(body["think"], model, continues);
  if (body.enabled("messages")) request.chat = std::move(chat);
  return request;
}

OllamaRequest read_ollama_generate(const JsonField& body, const ServedModel& served) {
  const Model& model = served.model;
  OllamaRequest request = read_shared_fields(body, model);
  refuse_in_place_of(body, "messages", "prompt", "/api/chat");
  const std::string prompt = body["prompt"].string_or("");
  // Go's templates are not run. This one is how some editors ask for the prompt as it is.
  const JsonField form = body["template"];
  if (!form.string_or("").empty()) form.allow_only(R"("{{ .Prompt }}")");
  const bool is_raw = body["raw"].boolean_or(false) || body.enabled("template");
  if (const JsonField suffix = body["suffix"]; !suffix.string_or("").empty()) {
    if (is_raw) suffix.refuse("cannot be combined with a raw prompt");
    refuse_chat_fields(body, "'suffix'");
    set_gap(request.completion, {prompt, suffix.string()}, suffix, served);
    return request;
  }
  if (is_raw) {
    refuse_chat_fields(body, "a raw prompt");
    if (!prompt.empty()) request.completion.prompts = {prompt};
    return request;
  }

  Conversation conversation;
  if (const std::string system = body["system"].string_or(""); !system.empty()) {
    conversation.begin("system");
    conversation.add_text(system);
  }
  conversation.begin("user");
  add_images_and_text(body["images"], prompt, conversation);
  ChatInput chat = std::move(conversation).finish({});
  chat.reasoning_effort = read_think(body["think"], model, /*continues=*/false);
  if (const JsonField context = body["context"]) request.context = context.tokens();
  // The prompt is then bare tokens, which carry no image, and whose reply is not parsed.
  const bool thinks = model.can_reason() && chat.reasoning_effort != "none";
  if (!request.context.empty() && (thinks || !chat.image_urls.empty())) {
    body["context"].refuse(
        "cannot be combined with images or thinking: use /api/chat, or set 'think' to false",
        JsonFault::unsupported_value);
  }
  request.gives_context = true;
  if (!prompt.empty() || !chat.image_urls.empty()) request.chat = std::move(chat);
  return request;
}

Prompt after_context(const OllamaRequest& request, const Chat& chat, const Model& model) {
  if (request.context.empty()) return chat;
  const std::vector<Token> turn = model.encode(chat);
  const std::vector<Token> start = model.tokenizer().encode("");  // The context has it already.
  std::vector<Token> tokens = request.context;
  tokens.insert(tokens.end(), std::ranges::mismatch(turn, start).in1, turn.end());
  return tokens;
}

}  // namespace ingot::server
