// The one request that every generating route becomes, whatever its API.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ingot/engine.hpp"
#include "server/http/http.hpp"
#include "server/metrics.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {

struct ServedModel {
  Model model;
  std::string name;
  bool has_tokenizer = true;  // Not with random weights.
  int hidden_size = 0;        // Which bounds the size of an embedding.
  bool truncates = false;     // An encoder's texts, unless a request says otherwise.
};

/// The `stop_cause` of a reply that was ended for looping. No API's own reasons tell that from a token limit.
constexpr const char* loop_stop_cause = "repetition";

/// What a token's id takes in a JSON array.
constexpr size_t json_id_bytes = 7;

/// JSON has no infinity. OpenAI writes this for a token that cannot occur.
inline double json_logprob(float logprob) {
  return logprob > -9999.0F ? logprob : -9999.0;
}

struct CompletionRequest {
  std::vector<Prompt> prompts;
  GenerateOptions options;
  int samples = 1;  // Choice `i` is sample `i % samples` of prompt `i / samples`.
  bool stream = false;
  HeldBytes held;  // That of its HTTP request.
};

/// Puts replies in one API's words. It takes every event. For a streamed request it appends to
/// `out`, and the `stream_` functions are called; for any other, one of the last two.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  /// Called before all else.
  virtual void begin(const PreparedRequest& /*request*/) {}
  /// How much of the prompts the response repeats, over all choices.
  virtual size_t echoed_bytes() const { return 0; }
  /// The length of the texts that the response gives with a token's logprobs.
  virtual size_t spelled_bytes(const ScoredToken& /*scored*/) const { return 0; }

  virtual void take(size_t choice, Event event, std::string& out) = 0;
  /// Whether the writer has ended the reply by a rule of its own. The rest is then cancelled.
  virtual bool has_enough() const { return false; }
  virtual const char* stream_type() const { return "text/event-stream; charset=utf-8"; }
  virtual void stream_start(std::string& /*out*/) {}
  virtual void stream_keep_alive(std::string& out) { out += ": keep-alive\n\n"; }
  virtual void stream_end(const Usage& usage, std::string& out) = 0;
  virtual void stream_error(const ApiError& error, std::string& out) = 0;
  virtual HttpResponse whole(const Usage& usage) = 0;
  virtual HttpResponse failure(const ApiError& error) = 0;
};

/// Called once the model has accepted the prompts.
using MakeWriter = std::function<std::unique_ptr<ReplyWriter>()>;

/// `prefix` and 32 hexadecimal digits that cannot be guessed.
std::string random_id(std::string_view prefix);

/// Submits all choices, or throws and submits none. `latencies` must outlive the response's task. The model
/// does not wait for a slow reader, so a stream ends with an error once that is `max_lag` behind.
HttpResponse start_completion(const Model& model, const CompletionRequest& request,
                              const MakeWriter& make_writer, Latencies& latencies,
                              std::chrono::seconds max_lag);

}  // namespace ingot::server
