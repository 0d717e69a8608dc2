#pragma once

#include "server/completion.hpp"

namespace ingot::server {

/// Counts what a completion holds in its request's `HeldBytes`, for as long as this object lives: images,
/// schemas, prompts, and replies that are not streamed. A call that passes a limit throws a `Refusal`.
class CompletionMemory {
 public:
  explicit CompletionMemory(const CompletionRequest& request);
  CompletionMemory(const CompletionMemory&) = delete;
  CompletionMemory& operator=(const CompletionMemory&) = delete;
  ~CompletionMemory() { held_.remove(bytes_); }

  /// At the door. It counts what the request is sure to hold, the tokens of `min_tokens` and `ignore_eos`
  /// too, and refuses one whose replies would not fit at the length that it asks for.
  void admit(const CompletionRequest& request, const PreparedRequest& prepared, int context_tokens,
             const ReplyWriter& writer);
  /// For an event that is kept until the response is written.
  void keep(const Event& event, const ReplyWriter& writer);

 private:
  /// What a token costs, whose text and top candidates have `text_bytes` together.
  size_t token_bytes(size_t text_bytes) const;
  size_t with_copies(size_t json_bytes) const;
  void add(size_t bytes, size_t spared_bytes);

  HeldBytes held_;
  size_t choices_;
  size_t candidates_;  // That are scored at each token. 0 without logprobs.
  size_t bytes_ = 0;
  size_t reserved_bytes_ = 0;  // Of `bytes_`, those for tokens that are sure to come.
};

}  // namespace ingot::server
