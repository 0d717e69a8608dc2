#include "server/ollama/reply.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/json.hpp"
#include "server/json_line.hpp"
#include "server/ollama/models.hpp"
#include "server/reply_times.hpp"

namespace ingot::server {
namespace {

/// A response, or a line of a stream, up to `done`.
Json ollama_part(const std::string& model, bool is_chat, const std::string& text,
                 const std::string& thinking) {
  Json part = {{"model", model}, {"created_at", ollama_time(std::chrono::system_clock::now())}};
  if (is_chat) part["message"]["role"] = "assistant";
  Json& holder = is_chat ? part["message"] : part;
  holder[is_chat ? "content" : "response"] = text;
  if (!thinking.empty()) holder["thinking"] = thinking;
  part["done"] = false;
  return part;
}

/// Arguments are an object here, so a call that was cut short has no form, and is left out.
Json whole_calls(const std::vector<ToolCall>& calls) {
  Json list = Json::array();
  for (const ToolCall& call : calls) {
    const std::optional<Json> arguments = parse_arguments(call.arguments);
    if (!arguments) continue;
    list.push_back({{"id", call.id},
                    {"function", {{"index", list.size()}, {"name", call.name}, {"arguments", *arguments}}}});
  }
  return list;
}

class OllamaWriter : public ReplyWriter {
 public:
  OllamaWriter(const ServedModel& served, const OllamaRequest& request)
      : tokenizer_(served.model.tokenizer()),
        model_(ollama_name(served.name)),
        window_tokens_(request.window_tokens),
        is_chat_(request.is_chat),
        gives_context_(request.gives_context),
        stream_(request.completion.stream),
        logprobs_(request.completion.options.logprobs.has_value()) {}

  void begin(const PreparedRequest& request) override {
    // Ollama would cut the prompt to fit.
    if (const size_t tokens = request.prompt_tokens(0).size();
        window_tokens_ > 0 && tokens > window_tokens_) {
      throw Refusal(
          {400,
           fmt::format("the prompt has {} tokens, but 'options.num_ctx' is {}, and nothing is cut here: "
                       "raise it or leave it out",
                       tokens, window_tokens_),
           "context_length_exceeded", "options.num_ctx"});
    }
    if (gives_context_) context_.assign(request.prompt_tokens(0).begin(), request.prompt_tokens(0).end());
  }

  size_t echoed_bytes() const override { return json_id_bytes * context_.size(); }

  size_t spelled_bytes(const ScoredToken& scored) const override {
    if (!logprobs_) return 0;
    size_t bytes = tokenizer_.token_bytes(scored.token).size();
    for (const Candidate& candidate : scored.top) bytes += tokenizer_.token_bytes(candidate.token).size();
    return bytes;
  }

  void take(size_t /*choice*/, Event event, std::string& out) override {
    times_.note(event);
    if (gives_context_) {
      for (const ScoredToken& scored : event.tokens) context_.push_back(scored.token);
    }
    if (!logprobs_) event.tokens.clear();
    const bool is_words = event.kind == Event::Kind::text || event.kind == Event::Kind::reasoning;
    if (!stream_ || !is_words) return unsent_.add(event);
    if (event.text.empty() && event.tokens.empty()) return;
    Reply piece;
    piece.add(event);
    out += json_line(part_of(piece));
  }

  const char* stream_type() const override { return "application/x-ndjson"; }

  /// Clients parse every line, so it cannot be a blank one.
  void stream_keep_alive(std::string& out) override { out += json_line(part_of({})); }

  void stream_end(const Usage& usage, std::string& out) override {
    // Clients read calls whole, and some read nothing but the counts from the last line.
    if (!whole_calls(unsent_.tool_calls).empty()) out += json_line(part_of(unsent_));
    out += json_line(ended(part_of({}), usage));
  }

  void stream_error(const ApiError& error, std::string& out) override {
    out += json_line({{"error", error.message}});
  }

  HttpResponse whole(const Usage& usage) override {
    return {.body = json_line(ended(part_of(unsent_), usage))};
  }
  HttpResponse failure(const ApiError& error) override { return ollama_error(error); }

 private:
  Json candidate_json(Token token, float logprob) const {
    const std::string bytes = tokenizer_.token_bytes(token);
    return {{"token", bytes},
            {"logprob", json_logprob(logprob)},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }

  Json part_of(const Reply& piece) const {
    Json part = ollama_part(model_, is_chat_, piece.text, piece.reasoning);
    if (Json calls = whole_calls(piece.tool_calls); !calls.empty()) part["message"]["tool_calls"] = calls;
    for (const ScoredToken& scored : piece.tokens) {
      Json row = candidate_json(scored.token, scored.logprob);
      for (const Candidate& candidate : scored.top)
        row["top_logprobs"].push_back(candidate_json(candidate.token, candidate.logprob));
      part["logprobs"].push_back(verbatim(dump(row)));  // Text takes less memory than a tree.
    }
    return part;
  }

  Json ended(Json part, const Usage& usage) const {
    part["done"] = true;
    part["done_reason"] = unsent_.finish_reason == FinishReason::length ? "length" : "stop";
    if (unsent_.looped) part["stop_cause"] = loop_stop_cause;
    if (gives_context_) part["context"] = context_;
    part.update({{"total_duration", (times_.prompt() + times_.generation()).count()},
                 {"load_duration", 0},
                 {"prompt_eval_count", usage.prompt_tokens},
                 {"prompt_eval_duration", times_.prompt().count()},
                 {"eval_count", usage.generated_tokens},
                 {"eval_duration", times_.generation().count()}});
    return part;
  }

  const Tokenizer& tokenizer_;
  std::string model_;
  size_t window_tokens_;
  bool is_chat_;
  bool gives_context_;
  bool stream_;
  bool logprobs_;
  ReplyTimes times_;
  Reply unsent_;  // Of a stream, only the calls and the ending.
  std::vector<Token> context_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_ollama_writer(const ServedModel& served, const OllamaRequest& request) {
  return std::make_unique<OllamaWriter>(served, request);
}

HttpResponse ollama_loaded(const ServedModel& served, const OllamaRequest& request) {
  Json part = ollama_part(ollama_name(served.name), request.is_chat, "", "");
  part.update({{"done", true}, {"done_reason", "load"}});
  return {.body = json_line(part)};
}

HttpResponse ollama_error(const ApiError& error) {
  return error_response(error, dump({{"error", error.message}}));
}

}  // namespace ingot::server
