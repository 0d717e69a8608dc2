#include "server/anthropic/reply.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <climits>

#include "base/json.hpp"
#include "server/block_writer.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::server {
namespace {

const char* error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

/// Agents compact their history when they read Anthropic's words, and take from the numbers how much to drop.
std::string overflow_message(const ApiError& error) {
  if (error.context_tokens == 0) return "prompt is too long: " + error.message;
  // A prompt that just fills the context leaves no room for a reply.
  return fmt::format("prompt is too long: {} tokens > {} maximum", error.prompt_tokens,
                     std::min(error.context_tokens, error.prompt_tokens - 1));
}

Json anthropic_error_json(const ApiError& error) {
  const bool overflows = error.code == "context_length_exceeded";
  Json json = {{"type", error_type(error.status)},
               {"message", overflows ? overflow_message(error) : error.message}};
  if (error.code == "thread_not_found") json["details"] = {{"error_code", error.code}};
  return json;
}

/// Here the input leaves out what the cache held.
Json message_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.generated_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

class MessagesWriter : public BlockWriter {
 public:
  MessagesWriter(const ServedModel& served, const MessagesRequest& request)
      : BlockWriter(request.completion.stream),
        model_(served.name),
        max_tokens_(request.completion.options.max_tokens.value_or(INT_MAX)),
        context_tokens_(served.model.context_tokens()),
        shows_thinking_(request.shows_thinking) {}

  void begin(const PreparedRequest& request) override {
    prompt_tokens_ = static_cast<int>(request.prompt_tokens(0).size());
  }

  void stream_start(std::string& out) override {
    append_event(out, "message_start", dump({{"message", message_json({.prompt_tokens = prompt_tokens_})}}));
  }

  void stream_keep_alive(std::string& out) override { append_event(out, "ping", "{}"); }

  void stream_end(const Usage& usage, std::string& out) override {
    append_event(out, "message_delta",
                 dump({{"delta", ending_json(usage)}, {"usage", message_usage(usage)}}));
    append_event(out, "message_stop", "{}");
  }

  void stream_error(const ApiError& error, std::string& out) override {
    append_event(out, "error", dump({{"error", anthropic_error_json(error)}}));
  }

  HttpResponse whole(const Usage& usage) override {
    Json message = message_json(usage);
    for (const Block& block : blocks()) message["content"].push_back(block_json(block, /*done=*/true));
    message.update(ending_json(usage));
    return {.body = dump(message)};
  }

  HttpResponse failure(const ApiError& error) override { return anthropic_error(error); }

 private:
  void stream_open(std::string& out) override {
    const Json block = block_json(blocks().back(), /*done=*/false);
    append_event(out, "content_block_start", dump({{"index", index()}, {"content_block", block}}));
  }

  void stream_piece(const std::string& piece, std::string& out) override {
    const Event::Kind kind = blocks().back().kind;
    if (kind == Event::Kind::text) append_delta("text_delta", "text", piece, out);
    if (kind == Event::Kind::tool_call) append_delta("input_json_delta", "partial_json", piece, out);
    if (kind == Event::Kind::reasoning && shows_thinking_)
      append_delta("thinking_delta", "thinking", piece, out);
  }

  void stream_close(std::string& out) override {
    if (const Block& block = blocks().back(); block.kind == Event::Kind::reasoning)
      append_delta("signature_delta", "signature", signature(block), out);
    append_event(out, "content_block_stop", dump({{"index", index()}}));
  }

  void append_delta(const char* type, const char* name, const std::string& text, std::string& out) const {
    append_event(
        out, "content_block_delta",
        fmt::format(R"({{"index":{},"delta":{{"type":"{}","{}":{}}}}})", index(), type, name, quote(text)));
  }

  size_t index() const { return blocks().size() - 1; }
  std::string signature(const Block& block) const {
    return seal_reasoning(shows_thinking_ ? "" : block.text);
  }

  Json block_json(const Block& block, bool done) const {
    if (block.kind == Event::Kind::text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Event::Kind::reasoning) {
      return {{"type", "thinking"},
              {"thinking", shows_thinking_ ? block.text : ""},
              {"signature", done ? signature(block) : ""}};
    }
    // This API has no place for arguments that were cut short.
    const std::optional<Json> input = done ? parse_arguments(block.text) : std::nullopt;
    return {{"type", "tool_use"},
            {"id", block.id},
            {"name", block.name},
            {"input", input.value_or(Json::object())}};
  }

  Json message_json(const Usage& usage) const {
    return {{"id", random_id("msg_")},  {"type", "message"},
            {"role", "assistant"},      {"model", model_},
            {"content", Json::array()}, {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", message_usage(usage)}};
  }

  Json ending_json(const Usage& usage) const {
    const auto ending = [](const char* reason, const Json& sequence = nullptr) -> Json {
      return {{"stop_reason", reason}, {"stop_sequence", sequence}};
    };
    if (finish().finish_reason == FinishReason::tool_calls) return ending("tool_use");
    if (finish().looped)
      return {{"stop_reason", "max_tokens"}, {"stop_sequence", nullptr}, {"stop_cause", loop_stop_cause}};
    if (!finish().stop_text.empty()) return ending("stop_sequence", finish().stop_text);
    const bool is_full = usage.prompt_tokens + usage.generated_tokens >= context_tokens_;
    if (finish().finish_reason == FinishReason::length)
      return ending(is_full && usage.generated_tokens < max_tokens_ ? "model_context_window_exceeded"
                                                                    : "max_tokens");
    return ending("end_turn");
  }

  std::string model_;
  int max_tokens_;
  int context_tokens_;
  bool shows_thinking_;
  int prompt_tokens_ = 0;  // For the start of a stream.
};

}  // namespace

std::unique_ptr<ReplyWriter> make_messages_writer(const ServedModel& served, const MessagesRequest& request) {
  return std::make_unique<MessagesWriter>(served, request);
}

HttpResponse anthropic_error(const ApiError& error) {
  return error_response(error, dump({{"type", "error"}, {"error", anthropic_error_json(error)}}));
}

HttpResponse anthropic_models(std::span<const ListedModel> models, bool as_list) {
  Json list = Json::array();
  for (const ListedModel& model : models) {
    list.push_back(
        {{"id", model.name},
         {"type", "model"},
         {"display_name", model.name},
         {"created_at",
          fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(model.created)))},
         {"lifecycle", "active"},
         {"max_input_tokens", model.inspection.context_tokens}});
  }
  if (!as_list) return {.body = dump(list[0])};
  return {.body = dump({{"data", list},
                        {"has_more", false},
                        {"first_id", models.front().name},
                        {"last_id", models.back().name}})};
}

HttpResponse token_count_response(size_t tokens) {
  return {.body = dump({{"input_tokens", tokens}})};
}

}  // namespace ingot::server
