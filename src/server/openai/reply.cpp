#include "server/openai/reply.hpp"

#include <fmt/format.h>

#include <ctime>

#include "base/json.hpp"
#include "server/openai/token_text.hpp"

namespace ingot::server {
namespace {

Json error_json(const ApiError& error) {
  const char* type = error.status >= 500 ? "server_error" : "invalid_request_error";
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"error",
           {{"message", error.message},
            {"type", error.status == 429 ? "rate_limit_error" : type},
            {"param", or_null(error.parameter)},
            {"code", or_null(error.code)}}}};
}

Json token_counts(int prompt, int generated) {
  return {{"prompt_tokens", prompt}, {"completion_tokens", generated}, {"total_tokens", prompt + generated}};
}

Json usage_json(const Usage& usage) {
  Json result = token_counts(usage.prompt_tokens, usage.generated_tokens);
  result["prompt_tokens_details"]["cached_tokens"] = usage.cached_tokens;
  result["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
  return result;
}

Json ids_json(const std::vector<Token>& tokens) {
  return verbatim(fmt::format("[{}]", fmt::join(tokens, ",")));
}

/// An array that is kept as text, which takes less memory than a tree.
class JsonList {
 public:
  void add(const Json& item) {
    if (text_.size() > 1) text_ += ',';
    append_json(text_, item);
  }
  Json finish() && { return verbatim(text_ += ']'); }

 private:
  std::string text_ = "[";
};

/// The next part of one choice: all of it, or what one chunk carries.
struct Piece {
  std::string text;
  std::string reasoning;
  std::map<int, ToolCall> calls;  // By index. One that continues has only arguments.
  std::vector<ScoredToken> tokens;
  std::optional<FinishReason> finish_reason;
  bool looped = false;

  void add(Event event) {
    (event.kind == Event::Kind::reasoning ? reasoning : text) += event.text;
    std::move(event.tokens.begin(), event.tokens.end(), std::back_inserter(tokens));
    if (event.kind == Event::Kind::finish) finish_reason = event.finish_reason;
    looped |= event.looped;
    if (event.kind != Event::Kind::tool_call) return;
    const auto [call, is_new] = calls.try_emplace(event.call_index, event.call);
    if (!is_new) call->second.arguments += event.call.arguments;
  }
};

const char* spelling_of(FinishReason reason) {
  if (reason == FinishReason::tool_calls) return "tool_calls";
  return reason == FinishReason::length ? "length" : "stop";
}

class OpenAiWriter : public ReplyWriter {
 public:
  OpenAiWriter(const ServedModel& served, ReplyStyle style, const CompletionRequest& request)
      : style_(std::move(style)),
        token_text_(served, style_.tokens_as_ids),
        samples_(request.samples),
        stream_(request.stream),
        choices_(request.prompts.size() * samples_) {
    const char* chat_object = stream_ ? "chat.completion.chunk" : "chat.completion";
    opening_ = dump({{"id", random_id(style_.chat ? "chatcmpl-" : "cmpl-")},
                     {"object", style_.chat ? chat_object : "text_completion"},
                     {"created", std::time(nullptr)},
                     {"model", served.name}});
    opening_.back() = ',';
  }

  void begin(const PreparedRequest& request) override {
    if (!style_.lists_ids && !style_.continuous_usage) return;
    for (size_t prompt = 0; prompt < choices_.size() / samples_; ++prompt) {
      const std::span<const Token> tokens = request.prompt_tokens(prompt);
      prompts_.emplace_back(tokens.begin(), tokens.end());
    }
    if (style_.lists_ids && style_.chat)
      first_members_ = fmt::format(R"("prompt_token_ids":{},)", dump(ids_json(prompts_[0])));
  }

  size_t echoed_bytes() const override {
    const size_t spellings = style_.logprobs ? 3 : 1;  // As text, as tokens, and as their own candidates.
    size_t bytes = 0;
    for (const ReplyStyle::Echo& echo : style_.echoes) bytes += spellings * quote(echo.text).size();
    if (style_.lists_ids && !style_.chat) {
      for (const std::vector<Token>& prompt : prompts_) bytes += json_id_bytes * prompt.size();
    }
    return samples_ * bytes;
  }

  size_t spelled_bytes(const ScoredToken& scored) const override {
    if (!style_.logprobs) return 0;
    size_t bytes = token_text_.bytes(scored.token).size();
    for (const Candidate& candidate : scored.top) bytes += token_text_.bytes(candidate.token).size();
    return bytes;
  }

  void take(size_t index, Event event, std::string& out) override {
    Choice& choice = choices_[index];
    if (event.kind == Event::Kind::progress) return;
    if (event.kind == Event::Kind::prompt) {
      std::move(event.tokens.begin(), event.tokens.end(), std::back_inserter(choice.prompt));
      return;
    }
    const auto send = [&](const Piece& piece) {
      append_data(out, envelope(dump(choice_json(index, piece)), usage_so_far(index)));
    };
    // The role waits for the first token, as clients time the first chunk.
    if (stream_ && style_.chat && !choice.begun) send({});
    if (style_.lists_ids) {
      for (const ScoredToken& scored : event.tokens) choice.unsent_ids.push_back(scored.token);
    }
    if (!stream_) {
      if (!style_.logprobs) event.tokens.clear();
      return choice.whole.add(std::move(event));
    }
    choice.generated += static_cast<int>(event.tokens.size());
    // Some clients take any content, even an empty one, for the end of the reasoning.
    const bool says_nothing = event.kind == Event::Kind::text && event.text.empty();
    if (style_.chat && says_nothing && !style_.logprobs && !style_.continuous_usage) return;
    Piece piece;
    piece.add(std::move(event));
    send(piece);
  }

  void stream_end(const Usage& usage, std::string& out) override {
    if (style_.include_usage) append_data(out, envelope("", dump(usage_json(usage))));
    append_data(out, "[DONE]");
  }

  void stream_error(const ApiError& error, std::string& out) override {
    append_data(out, dump(error_json(error)));
    append_data(out, "[DONE]");
  }

  HttpResponse whole(const Usage& usage) override {
    std::string body;
    body.reserve(expected_bytes());  // Growing would copy it.
    body += open_envelope();
    for (size_t index = 0; index < choices_.size(); ++index) {
      if (index > 0) body += ',';
      body += dump(choice_json(index, std::exchange(choices_[index].whole, {})));
    }
    body += close_envelope(dump(usage_json(usage)));
    return {.body = std::move(body)};
  }

  HttpResponse failure(const ApiError& error) override { return openai_error(error); }

 private:
  struct Choice {
    bool begun = false;
    int generated = 0;  // Tokens streamed.
    CharacterCounter characters;
    std::vector<ScoredToken> prompt;
    std::vector<Token> unsent_ids;
    Piece whole;  // Unless it is streamed.
  };

  /// The logprobs of a plain completion.
  struct Columns {
    JsonList tokens, logprobs, tops, offsets;
  };

  std::string usage_so_far(size_t index) const {
    if (!style_.continuous_usage) return style_.include_usage ? "null" : "";
    return dump(token_counts(static_cast<int>(prompts_[index / samples_].size()), choices_[index].generated));
  }

  /// Of the whole response, and most often too many. Pages that are never written cost nothing.
  size_t expected_bytes() const {
    constexpr size_t candidate_bytes = 100;
    size_t bytes = echoed_bytes();
    for (const Choice& choice : choices_) {
      bytes += 2 * (choice.whole.text.size() + choice.whole.reasoning.size());
      for (const auto* scores : {&choice.prompt, &choice.whole.tokens}) {
        if (!scores->empty()) bytes += scores->size() * (1 + scores->back().top.size()) * candidate_bytes;
      }
    }
    return bytes;
  }

  /// Joins JSON texts, so that what all chunks share is written once. An empty `usage` is left out.
  std::string envelope(std::string_view choices, std::string_view usage) {
    return open_envelope().append(choices).append(close_envelope(usage));
  }

  std::string open_envelope() { return opening_ + std::exchange(first_members_, {}) + R"("choices":[)"; }

  static std::string close_envelope(std::string_view usage) {
    return fmt::format("]{}{}}}", usage.empty() ? "" : R"(,"usage":)", usage);
  }

  Json choice_json(size_t index, const Piece& piece) {
    Choice& choice = choices_[index];
    const bool first = !std::exchange(choice.begun, true);
    Json result = {{"index", index}};
    if (style_.chat) {
      result[stream_ ? "delta" : "message"] = message_json(piece, first);
      result["logprobs"] =
          style_.logprobs && (!stream_ || !piece.tokens.empty()) ? chat_logprobs(piece.tokens) : Json();
    } else {
      const ReplyStyle::Echo* echo =
          first && !style_.echoes.empty() ? &style_.echoes[index / samples_] : nullptr;
      result["text"] = echo != nullptr ? echo->text + piece.text : piece.text;
      result["logprobs"] = style_.logprobs ? completion_logprobs(choice, echo, piece.tokens) : Json();
    }
    if (style_.lists_ids) {
      if (first && !style_.chat) result["prompt_token_ids"] = ids_json(prompts_[index / samples_]);
      result["token_ids"] = ids_json(std::exchange(choice.unsent_ids, {}));
    }
    Json& reason = result["finish_reason"];
    if (piece.finish_reason) reason = spelling_of(*piece.finish_reason);
    if (piece.looped) result["stop_cause"] = loop_stop_cause;
    return result;
  }

  Json message_json(const Piece& piece, bool first) const {
    Json message = Json::object();
    if (first) message["role"] = "assistant";
    if (!stream_) {
      message["content"] = piece.text.empty() && !piece.calls.empty() ? Json() : Json(piece.text);
      message["refusal"] = nullptr;
    } else if (!piece.finish_reason && piece.reasoning.empty() && piece.calls.empty()) {
      message["content"] = piece.text;
    }
    if (!piece.reasoning.empty() && style_.reasoning) message["reasoning_content"] = piece.reasoning;
    for (const auto& [index, call] : piece.calls) {
      Json entry;
      if (stream_) entry["index"] = index;
      if (!call.id.empty())
        entry.update({{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}}}});
      entry["function"]["arguments"] = call.arguments;
      message["tool_calls"].push_back(std::move(entry));
    }
    return message;
  }

  Json chat_candidate(Token token, float logprob) const {
    const std::string bytes = token_text_.bytes(token);
    return {{"token", token_text_.spelling(token)},
            {"logprob", json_logprob(logprob)},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }

  Json chat_logprobs(const std::vector<ScoredToken>& tokens) const {
    JsonList rows;
    for (const ScoredToken& scored : tokens) {
      Json row = chat_candidate(scored.token, scored.logprob);
      Json& top = row["top_logprobs"] = Json::array();
      for (const Candidate& candidate : scored.top)
        top.push_back(chat_candidate(candidate.token, candidate.logprob));
      rows.add(row);
    }
    return {{"content", std::move(rows).finish()}, {"refusal", nullptr}};
  }

  /// `scored` is null for a prompt's first token, which has no score.
  void add_row(Columns& columns, Token token, const ScoredToken* scored, size_t offset) const {
    const std::string spelling = token_text_.spelling(token);
    Json top;
    if (scored != nullptr) {
      for (const Candidate& candidate : scored->top)
        top.emplace(token_text_.spelling(candidate.token), json_logprob(candidate.logprob));
      top.emplace(spelling, json_logprob(scored->logprob));
    }
    columns.tokens.add(spelling);
    columns.logprobs.add(scored != nullptr ? Json(json_logprob(scored->logprob)) : Json());
    columns.tops.add(top);
    columns.offsets.add(offset);
  }

  Json completion_logprobs(Choice& choice, const ReplyStyle::Echo* echo,
                           const std::vector<ScoredToken>& tokens) const {
    Columns columns;
    if (echo != nullptr) {
      const std::vector<ScoredToken> scores = std::move(choice.prompt);
      std::vector<std::string> bytes;
      for (const Token token : echo->tokens) bytes.push_back(token_text_.bytes(token));
      const std::vector<size_t> offsets =
          echo->decoded ? offsets_in_decoded(bytes, echo->text) : offsets_in_encoded(bytes, echo->text);
      for (size_t i = 0; i < echo->tokens.size(); ++i) {
        add_row(columns, echo->tokens[i], i == 0 ? nullptr : &scores.at(i - 1), offsets[i]);
      }
      choice.characters.add(echo->text);
    }
    for (const ScoredToken& scored : tokens) {
      add_row(columns, scored.token, &scored, choice.characters.count());
      choice.characters.add(token_text_.bytes_in_reply(scored.token));
    }
    return {{"tokens", std::move(columns.tokens).finish()},
            {"token_logprobs", std::move(columns.logprobs).finish()},
            {"top_logprobs", std::move(columns.tops).finish()},
            {"text_offset", std::move(columns.offsets).finish()}};
  }

  ReplyStyle style_;
  TokenText token_text_;
  size_t samples_;
  bool stream_;
  std::vector<Choice> choices_;
  std::vector<std::vector<Token>> prompts_;  // If the reply shows or counts them.
  std::string opening_;                      // What every envelope begins with.
  std::string first_members_;                // What only the first one has.
};

std::vector<Token> tokens_of(const Prompt& prompt, const Model& model) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) return model.encode(*chat);
  if (const auto* text = std::get_if<std::string>(&prompt)) return model.tokenizer().encode(*text);
  return std::get<std::vector<Token>>(prompt);
}

}  // namespace

std::unique_ptr<ReplyWriter> make_openai_writer(const ServedModel& served, ReplyStyle style,
                                                const CompletionRequest& request) {
  return std::make_unique<OpenAiWriter>(served, std::move(style), request);
}

void append_data(std::string& out, std::string_view data) {
  out.append("data: ").append(data).append("\n\n");
}

HttpResponse openai_error(const ApiError& error) {
  return error_response(error, dump(error_json(error)));
}

HttpResponse openai_models(std::span<const ListedModel> models, bool as_list) {
  constexpr std::array statuses{"unloaded", "loading", "loaded"};
  Json list = Json::array();
  for (const ListedModel& model : models) {
    list.push_back({{"id", model.name},
                    {"object", "model"},
                    {"created", std::chrono::system_clock::to_time_t(model.created)},
                    {"owned_by", "ingot"},
                    {"max_model_len", model.inspection.context_tokens},
                    {"status", statuses.at(static_cast<size_t>(model.status))}});
    if (!model.base.empty()) list.back()["parent"] = model.base;
    if (model.inspection.task != Task::generate)
      list.back()["task"] = model.inspection.task == Task::embed ? "embed" : "rerank";
  }
  return {.body = dump(as_list ? Json{{"object", "list"}, {"data", list}} : list[0])};
}

HttpResponse tokenize_response(const ServedModel& served, const TokenizeRequest& request) {
  Json body = {{"count", request.tokens.size()},
               {"max_model_len", served.model.context_tokens()},
               {"tokens", ids_json(request.tokens)}};
  if (request.with_spellings) {
    const TokenText token_text(served, /*as_ids=*/false);
    JsonList spellings;
    for (const Token token : request.tokens) spellings.add(token_text.spelling(token));
    body["token_strs"] = std::move(spellings).finish();
  }
  return {.body = dump(body)};
}

HttpResponse render_response(const Model& model, const std::vector<Prompt>& prompts) {
  Json all = Json::array();
  for (const Prompt& prompt : prompts) all.push_back({{"token_ids", ids_json(tokens_of(prompt, model))}});
  return {.body = dump(std::holds_alternative<Chat>(prompts[0]) ? all[0] : all)};
}

HttpResponse detokenize_response(const std::string& text) {
  return {.body = dump({{"prompt", text}})};
}

}  // namespace ingot::server
