#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ingot/progress.hpp"
#include "ingot/sampling.hpp"
#include "ingot/token.hpp"
#include "ingot/tool.hpp"

namespace ingot {

enum class ToolChoice { automatic, none, required };

struct GenerateOptions {
  Sampling sampling = Sampling();  // Without the initializer, GCC 12 warns of callers who set other fields.
  /// If unset, until the context is full or the reply loops: see `Event::looped`. 0 only reads the prompt.
  std::optional<int> max_tokens;
  int min_tokens = 0;  ///< Neither an end token nor a stop string ends the reply before this.
  bool ignore_eos = false;
  std::vector<std::string> stop;  ///< The reply ends before the first of these in its text.
  std::optional<int> logprobs;    ///< Score each token, with this many top candidates (at most 20).
  bool prompt_logprobs = false;   ///< Score the prompt too. Its prefix is then not taken from the cache.
  /// Ends the reply within a step, with `FinishReason::cancelled`. It also stops the compiling of a schema.
  CancelToken cancel;
  /// The answer is JSON that this JSON Schema accepts. Reasoning is not bound by it.
  std::optional<std::string> json_schema;
  /// Instead, the answer is exactly one of these, unless there are none.
  std::vector<std::string> choice;
  /// Instead, this regular expression matches the whole answer. It is written as a schema's `pattern` is.
  std::optional<std::string> regex;
  /// Requests reuse each other's work only if their scopes are equal. A cache hit shows that somebody sent
  /// the same prefix, so give callers who must not read each other's prompts different scopes.
  std::string cache_scope;

  // These need a chat.
  std::optional<int> reasoning_budget;  ///< The reasoning is closed after this many tokens.
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string required_tool;        ///< With `ToolChoice::required`, the one to call; empty for any.
  bool parallel_tool_calls = true;  ///< If not, a reply has at most one call.

  /// The reply ends before the first of these tokens, even with `ignore_eos`.
  std::vector<Token> stop_token_ids;
  std::string adapter;  ///< The name of one of `LoadOptions::adapters`; empty for the base model.
};

/// Later releases may add reasons.
enum class FinishReason { stop, length, cancelled, tool_calls };

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  ///< Of `prompt_tokens`, those that the prefix cache held.
  int generated_tokens = 0;
  int reasoning_tokens = 0;  ///< Of `generated_tokens`.
};

/// One piece of a streamed reply. Later releases may add kinds: skip those that you do not know.
struct Event {
  enum class Kind {
    progress,   ///< `progress`: how much of the prompt has been read.
    prompt,     ///< `tokens`: the prompt from its second token on, scored. Only with `prompt_logprobs`.
    text,       ///< `tokens`: newly generated. `text`: whole UTF-8, empty while it is held back.
    finish,     ///< `finish_reason`, `stop_text`, `usage` and `looped`. Always the last event.
    reasoning,  ///< `text`: more of the reasoning. Its tokens come in `text` events.
    tool_call,  ///< `call`, for the call at `call_index`: first its id and name, then pieces of its
                ///< arguments.
  };

  Kind kind = Kind::text;
  std::string text;
  std::vector<ScoredToken> tokens;
  ToolCall call;
  int call_index = 0;
  Progress progress;
  FinishReason finish_reason = FinishReason::stop;
  std::string stop_text;  ///< The stop string or stop token that ended the reply, if one did.
  Usage usage;
  /// When it happened, which may be well before it is read.
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  /// With `FinishReason::length`: the reply had no `max_tokens`, and was ended because it kept repeating the
  /// same tokens.
  bool looped = false;
};

/// A whole reply.
struct Reply {
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::vector<ScoredToken> tokens;
  std::vector<ScoredToken> prompt;  ///< As in `Event::Kind::prompt`.
  FinishReason finish_reason = FinishReason::stop;
  std::string stop_text;
  Usage usage;
  bool looped = false;

  /// Joins the next event of a stream to this reply.
  void add(const Event& event);
};

/// A reply that is being generated in the background. Destroying it cancels the work. One thread at a time
/// reads it. If the request fails, reading throws its `Error` after the events that came before.
class Generation {
 public:
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// Waits for the next event. Empty after the `finish` event.
  std::optional<Event> next();
  /// The next event if one is ready, without waiting.
  std::optional<Event> poll();
  /// For event loops: `wake` runs, on any thread, whenever `poll` may have something new, and once now. It
  /// must return quickly and not call the library. It never runs after this object is destroyed.
  void on_ready(std::function<void()> wake);
  /// Waits for the remaining events and joins them.
  Reply collect();

 private:
  friend struct Internals;
  struct Impl;
  explicit Generation(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace ingot
