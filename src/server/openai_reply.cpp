#include "server/openai_reply.hpp"

#include <fmt/core.h>

#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "server/text_offsets.hpp"
#include "server/token_text.hpp"

namespace ingot::server {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append_event(std::string& out, std::string_view data) {
  out.append("data: ").append(data).append("\n\n");
}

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
  return result;
}

/// JSON has no infinity. OpenAI writes this for a token that cannot occur.
double bounded(float logprob) {
  return logprob > -9999.0F ? logprob : -9999.0;
}

std::string random_id() {
  thread_local std::mt19937_64 generator(uint64_t{std::random_device()()} << 32 | std::random_device()());
  return fmt::format("{:016x}{:016x}", generator(), generator());
}

/// The next part of one choice: all of it, or what one chunk carries.
struct Piece {
  std::string text;
  std::vector<ScoredToken> tokens;
  std::optional<FinishReason> finish_reason;
};

class OpenAiWriter : public ReplyWriter {
 public:
  OpenAiWriter(const ServedModel& served, ReplyStyle style, const CompletionRequest& request)
      : style_(std::move(style)),
        token_text_(served, style_.tokens_as_ids),
        samples_(request.samples),
        stream_(request.stream),
        choices_(request.prompts.size() * samples_) {
    const char* chat_object = stream_ ? "chat.completion.chunk" : "chat.completion";
    opening_ = dump({{"id", (style_.chat ? "chatcmpl-" : "cmpl-") + random_id()},
                     {"object", style_.chat ? chat_object : "text_completion"},
                     {"created", std::time(nullptr)},
                     {"model", served.name}});
    opening_.back() = ',';
  }

  void stream_event(size_t index, Event event, std::string& out) override {
    Choice& choice = choices_[index];
    if (event.kind == Event::Kind::prompt) {
      std::move(event.tokens.begin(), event.tokens.end(), std::back_inserter(choice.prompt));
      return;
    }
    const auto send = [&](const Piece& piece) {
      choice.generated += static_cast<int>(piece.tokens.size());
      append_event(out, envelope(dump(choice_json(index, piece)), usage_so_far(index)));
    };
    // The role waits for the first token, as clients time the first chunk.
    if (style_.chat && !choice.begun) send({});
    Piece piece{std::move(event.text), std::move(event.tokens)};
    if (event.kind == Event::Kind::finish) piece.finish_reason = event.finish_reason;
    send(piece);
  }

  void stream_end(const Usage& usage, std::string& out) override {
    if (style_.include_usage) append_event(out, envelope("", dump(usage_json(usage))));
    append_event(out, "[DONE]");
  }

  void stream_error(const ApiError& error, std::string& out) override {
    append_event(out, dump(error_json(error)));
    append_event(out, "[DONE]");
  }

  HttpResponse whole(std::vector<Reply> replies, const Usage& usage) override {
    std::string choices;
    for (size_t index = 0; index < replies.size(); ++index) {
      Reply& reply = replies[index];
      choices_[index].prompt = std::move(reply.prompt);
      if (index > 0) choices += ',';
      choices +=
          dump(choice_json(index, {std::move(reply.text), std::move(reply.tokens), reply.finish_reason}));
    }
    return {.body = envelope(choices, dump(usage_json(usage)))};
  }

  HttpResponse failure(const ApiError& error) override { return error_response(error); }

 private:
  struct Choice {
    bool begun = false;
    int generated = 0;  // Tokens streamed.
    CharacterCounter characters;
    std::vector<ScoredToken> prompt;
  };

  std::string usage_so_far(size_t index) const {
    if (!style_.continuous_usage) return style_.include_usage ? "null" : "";
    return dump(token_counts(style_.prompt_sizes[index / samples_], choices_[index].generated));
  }

  /// Joins JSON texts, so that what all chunks share is written once. An empty `usage` is left out.
  std::string envelope(std::string_view choices, std::string_view usage) const {
    return fmt::format(R"({}"choices":[{}]{}{}}})", opening_, choices, usage.empty() ? "" : R"(,"usage":)",
                       usage);
  }

  Json choice_json(size_t index, const Piece& piece) {
    Choice& choice = choices_[index];
    const bool first = !std::exchange(choice.begun, true);
    Json result = {{"index", index}};
    if (style_.chat) {
      Json& message = result[stream_ ? "delta" : "message"] = Json::object();
      if (first) message["role"] = "assistant";
      if (!stream_ || !piece.finish_reason) message["content"] = piece.text;
      if (!stream_) message["refusal"] = nullptr;
      result["logprobs"] =
          style_.logprobs && (!stream_ || !piece.tokens.empty()) ? chat_logprobs(piece.tokens) : Json();
    } else {
      const ReplyStyle::Echo* echo =
          first && !style_.echoes.empty() ? &style_.echoes[index / samples_] : nullptr;
      result["text"] = echo != nullptr ? echo->text + piece.text : piece.text;
      result["logprobs"] = style_.logprobs ? completion_logprobs(choice, echo, piece.tokens) : Json();
    }
    Json& reason = result["finish_reason"];
    if (piece.finish_reason) reason = piece.finish_reason == FinishReason::length ? "length" : "stop";
    return result;
  }

  Json chat_candidate(Token token, float logprob) const {
    const std::string bytes = token_text_.bytes(token);
    return {{"token", token_text_.spelling(token)},
            {"logprob", bounded(logprob)},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }

  Json chat_logprobs(const std::vector<ScoredToken>& tokens) const {
    Json rows = Json::array();
    for (const ScoredToken& scored : tokens) {
      Json row = chat_candidate(scored.token, scored.logprob);
      Json& top = row["top_logprobs"] = Json::array();
      for (const Candidate& candidate : scored.top)
        top.push_back(chat_candidate(candidate.token, candidate.logprob));
      rows.push_back(std::move(row));
    }
    return {{"content", std::move(rows)}, {"refusal", nullptr}};
  }

  /// Adds a token to the four columns. `scored` is null for a prompt's first token, which has no score.
  void add_row(Json& columns, Token token, const ScoredToken* scored, size_t offset) const {
    const std::string spelling = token_text_.spelling(token);
    Json top;
    if (scored != nullptr) {
      for (const Candidate& candidate : scored->top)
        top.emplace(token_text_.spelling(candidate.token), bounded(candidate.logprob));
      top.emplace(spelling, bounded(scored->logprob));
    }
    columns["tokens"].push_back(spelling);
    columns["token_logprobs"].push_back(scored != nullptr ? Json(bounded(scored->logprob)) : Json());
    columns["top_logprobs"].push_back(std::move(top));
    columns["text_offset"].push_back(offset);
  }

  Json completion_logprobs(Choice& choice, const ReplyStyle::Echo* echo,
                           const std::vector<ScoredToken>& tokens) const {
    Json columns;
    for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
      columns[name] = Json::array();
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
    return columns;
  }

  ReplyStyle style_;
  TokenText token_text_;
  size_t samples_;
  bool stream_;
  std::vector<Choice> choices_;
  std::string opening_;  // The envelope up to its choices.
};

}  // namespace

std::unique_ptr<ReplyWriter> make_openai_writer(const ServedModel& served, ReplyStyle style,
                                                const CompletionRequest& request) {
  return std::make_unique<OpenAiWriter>(served, std::move(style), request);
}

HttpResponse error_response(const ApiError& error) {
  HttpResponse response{error.status, dump(error_json(error))};
  if (error.status == 429) response.headers["Retry-After"] = "1";
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

HttpResponse model_response(const ServedModel& served, int64_t created, bool as_list) {
  const Json model = {{"id", served.name},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "ingot"},
                      {"max_model_len", served.model.context_tokens()}};
  return {.body = dump(as_list ? Json{{"object", "list"}, {"data", Json::array({model})}} : model)};
}

HttpResponse tokenize_response(const ServedModel& served, const TokenizeRequest& request) {
  Json body = {{"count", request.tokens.size()},
               {"max_model_len", served.model.context_tokens()},
               {"tokens", request.tokens}};
  if (request.with_spellings) {
    const TokenText token_text(served, /*as_ids=*/false);
    Json& spellings = body["token_strs"] = Json::array();
    for (const Token token : request.tokens) spellings.push_back(token_text.spelling(token));
  }
  return {.body = dump(body)};
}

HttpResponse detokenize_response(const std::string& text) {
  return {.body = dump({{"prompt", text}})};
}

}  // namespace ingot::server
