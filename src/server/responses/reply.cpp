#include "server/responses/reply.hpp"

#include <fmt/core.h>

#include <ctime>

#include "base/json.hpp"
#include "server/block_writer.hpp"
#include "server/openai/reply.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::server {
namespace {

constexpr std::string_view defaults = R"({
  "object": "response", "status": "in_progress", "completed_at": null, "error": null, "incomplete_details": null,
  "output": [], "usage": null, "background": false, "previous_response_id": null,
  "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true, "reasoning": null,
  "temperature": null, "top_p": null, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [],
  "truncation": "disabled"})";

/// The names under which one kind of block is written.
struct Wording {
  const char* id_prefix;
  const char* item;
  const char* events;          // Those of its text, before ".delta" and ".done".
  const char* text;            // The member that has its whole text.
  const char* part = nullptr;  // Calls have no parts.
  const char* parts = "content";
  const char* part_events = "content_part";
  const char* part_index = "content_index";
};

constexpr Wording message{"msg", "message", "output_text", "text", "output_text"};
constexpr Wording full_reasoning{"rs", "reasoning", "reasoning_text", "text", "reasoning_text"};
constexpr Wording summary{"rs",           "reasoning", "reasoning_summary_text", "text",
                          "summary_text", "summary",   "reasoning_summary_part", "summary_index"};
constexpr Wording function_call{"fc", "function_call", "function_call_arguments", "arguments"};
constexpr Wording custom_call{"ctc", "custom_tool_call", "custom_tool_call_input", "input"};

Json response_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.generated_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
}

Json part_json(const Wording& wording, const std::string& text) {
  Json part = {{"type", wording.part}, {"text", text}};
  if (&wording == &message) part.update({{"annotations", Json::array()}, {"logprobs", Json::array()}});
  return part;
}

/// The text of a custom tool's call, or its bare arguments if they were cut short.
std::string custom_input(const std::string& arguments) {
  try {
    return parse_body(arguments)["input"].string();
  } catch (const Refusal&) {
    return arguments;
  }
}

class ResponsesWriter : public BlockWriter {
 public:
  ResponsesWriter(const std::string& model, ResponseStyle style, bool stream, ResponseStore* store)
      : BlockWriter(stream), style_(std::move(style)), store_(store) {
    response_ = {{"id", "resp_" + id_}, {"created_at", std::time(nullptr)}, {"model", model}};
    response_.update(parse_json(defaults));
    for (const auto& [name, json] : std::exchange(style_.echoed, {})) response_[name] = verbatim(json);
    response_["store"] = style_.stored.has_value();
  }

  void stream_start(std::string& out) override {
    send_response("created", out);
    send_response("in_progress", out);
  }

  /// Some clients time events, not bytes.
  void stream_keep_alive(std::string& out) override {
    blocks().empty() ? send_response("in_progress", out) : ReplyWriter::stream_keep_alive(out);
  }

  void stream_end(const Usage& usage, std::string& out) override { send_response(complete(usage), out); }

  void stream_error(const ApiError& error, std::string& out) override {
    close_block(/*cut=*/true, out);
    end("failed");
    const bool overflows = error.code == "context_length_exceeded";
    response_["error"] = {{"code", overflows ? error.code : "server_error"}, {"message", error.message}};
    send_response("failed", out);
  }

  HttpResponse whole(const Usage& usage) override {
    complete(usage);
    return {.body = dump(response_)};
  }

  HttpResponse failure(const ApiError& error) override { return openai_error(error); }

 private:
  void stream_open(std::string& out) override {
    const Wording& wording = wording_of(blocks().back());
    send("output_item.added", {{"output_index", last()}, {"item", item_json(last(), /*done=*/false)}}, out);
    if (wording.part != nullptr)
      send_to_item(wording.part_events, "added", "part", part_json(wording, ""), out);
  }

  void stream_piece(const std::string& piece, std::string& out) override {
    const Wording& wording = wording_of(blocks().back());
    if (&wording != &custom_call) send_to_item(wording.events, "delta", "delta", piece, out);
  }

  void stream_close(std::string& out) override {
    const Wording& wording = wording_of(blocks().back());
    const std::string text = text_of(blocks().back());
    if (&wording == &custom_call) send_to_item(wording.events, "delta", "delta", text, out);
    send_to_item(wording.events, "done", wording.text, text, out);
    if (wording.part != nullptr)
      send_to_item(wording.part_events, "done", "part", part_json(wording, text), out);
    send("output_item.done", {{"output_index", last()}, {"item", item_json(last(), /*done=*/true)}}, out);
  }

  void send(const std::string& type, Json members, std::string& out) {
    members["sequence_number"] = sequence_number_++;
    append_event(out, "response." + type, dump(members));
  }

  void send_response(const char* type, std::string& out) { send(type, {{"response", response_}}, out); }

  void send_to_item(std::string_view family, std::string_view step, const char* name, Json value,
                    std::string& out) {
    const Wording& wording = wording_of(blocks().back());
    Json members = {{"item_id", item_id(last())}, {"output_index", last()}};
    if (wording.part != nullptr) members[wording.part_index] = 0;
    members[name] = std::move(value);
    if (family == message.events) members["logprobs"] = Json::array();
    if (&wording == &function_call && step == "done") members["name"] = tool_of(blocks().back()).name;
    send(fmt::format("{}.{}", family, step), std::move(members), out);
  }

  size_t last() const { return blocks().size() - 1; }

  ClientTool tool_of(const Block& call) const {
    const auto found = style_.tools.find(call.name);
    return found == style_.tools.end() ? ClientTool{call.name} : found->second;
  }

  const Wording& wording_of(const Block& block) const {
    if (block.kind == Event::Kind::text) return message;
    if (block.kind == Event::Kind::reasoning) return style_.summary ? summary : full_reasoning;
    return tool_of(block).custom ? custom_call : function_call;
  }

  std::string text_of(const Block& block) const {
    return &wording_of(block) == &custom_call ? custom_input(block.text) : block.text;
  }

  std::string item_id(size_t index) const {
    return fmt::format("{}_{}{:x}", wording_of(blocks()[index]).id_prefix, id_, index);
  }

  Json item_json(size_t index, bool done) const {
    const Block& block = blocks()[index];
    const Wording& wording = wording_of(block);
    const char* ending = block.cut ? "incomplete" : "completed";
    Json item = {{"id", item_id(index)}, {"type", wording.item}, {"status", done ? ending : "in_progress"}};
    if (block.kind == Event::Kind::tool_call) {
      const ClientTool tool = tool_of(block);
      item.update({{"call_id", block.id}, {"name", tool.name}, {wording.text, text_of(block)}});
      if (!tool.group.empty()) item["namespace"] = tool.group;
      return item;
    }
    if (block.kind == Event::Kind::text) {
      item["role"] = "assistant";
    } else {
      item["summary"] = Json::array();
      if (done && style_.encrypted_reasoning) item["encrypted_content"] = seal_reasoning(block.text);
    }
    item[wording.parts] = done ? Json::array({part_json(wording, block.text)}) : Json::array();
    return item;
  }

  void end(const char* status) {
    response_["status"] = status;
    for (size_t i = 0; i < blocks().size(); ++i) response_["output"].push_back(item_json(i, /*done=*/true));
  }

  /// Returns the status.
  const char* complete(const Usage& usage) {
    const bool cut = finish().finish_reason == FinishReason::length;
    const char* status = cut ? "incomplete" : "completed";
    end(status);
    if (cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    if (finish().looped) response_["incomplete_details"]["stop_cause"] = loop_stop_cause;
    if (!cut) response_["completed_at"] = std::time(nullptr);
    response_["usage"] = response_usage(usage);
    if (style_.stored) keep(std::move(*style_.stored));
    return status;
  }

  /// Before the client has the end of the response, so that its next request finds it.
  void keep(StoredResponse stored) {
    stored.id = response_["id"];
    stored.json = dump(response_);
    for (const Json& item : response_["output"]) {
      stored.conversation.push_back(std::make_shared<StoredItems>(dump(item)));
      stored.output[item["id"]] = stored.conversation.back();
    }
    response_["store"] = store_->add(std::move(stored));
  }

  ResponseStyle style_;
  ResponseStore* store_;  // May be null if nothing is to be stored.
  std::string id_ = random_id("");
  Json response_;
  int64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_responses_writer(const std::string& model, ResponseStyle style, bool stream,
                                                   ResponseStore& store) {
  return std::make_unique<ResponsesWriter>(model, std::move(style), stream, &store);
}

HttpResponse failed_response_stream(const std::string& model, const ApiError& error) {
  HttpResponse response{.headers = {{"Content-Type", "text/event-stream; charset=utf-8"}},
                        .reason = error.message};
  ResponsesWriter writer(model, {}, /*stream=*/true, nullptr);
  writer.stream_start(response.body);
  writer.stream_error(error, response.body);
  return response;
}

HttpResponse deleted_response(const std::string& id) {
  return {.body = dump({{"id", id}, {"object", "response"}, {"deleted", true}})};
}

}  // namespace ingot::server
