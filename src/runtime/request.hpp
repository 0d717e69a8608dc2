// What the runtime is asked for, and how it answers.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ingot/error.hpp"
#include "ingot/generation.hpp"
#include "plan/batch.hpp"
#include "plan/picture.hpp"
#include "runtime/cache/row_key.hpp"

namespace ingot {

/// Hears how one request goes. Its last call is `on_finish` or `on_error`. A `Scheduler` calls between steps,
/// so a `Worker` moves the calls of all but sessions to its `ReplyThread`. They must not call the runtime.
/// One that runs out of memory fails the request; `on_error` never throws.
class Listener {
 public:
  virtual ~Listener() = default;

  /// Asked before every step, on any thread.
  virtual bool cancelled() const { return false; }
  /// How many of its tokens another thread has yet to read. It changes only between the scheduler's calls.
  virtual int unread_tokens() const { return 0; }
  /// The counts of the prompt, once it starts to run.
  virtual void on_start(const Usage& /*usage*/) {}
  /// Of the request's own tokens. Those of an image count in part while it is encoded.
  virtual void on_progress(int /*done*/, int /*total*/) {}
  /// The prompt from its second token on, if the request asked for its scores. The rows of an image are
  /// given, not predicted: their logprob is 0.
  virtual void on_prompt(std::vector<ScoredToken> scores) = 0;
  /// Returns false to end the request with `FinishReason::stop`.
  virtual bool on_token(ReadoutResult result) = 0;
  virtual void on_finish(FinishReason reason, const Usage& usage) = 0;
  virtual void on_error(const Error& error) = 0;
};

/// Says which tokens one reply may have. One thread at a time uses it. If it throws, the request fails.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// What may follow the tokens so far, or null for anything. Its work is taken from `steps`, of some tens of
  /// nanoseconds each. Empty if they run out, and the next call then goes on with it.
  virtual std::optional<TokenMask> mask(int64_t& steps) = 0;
  /// Right after a mask is made: the mask that would follow each of `drafts` in turn. It stops at a draft
  /// that is forbidden, where `steps` run out, and where `mask` would throw. No later mask changes.
  virtual std::vector<TokenMask> masks_after(std::span<const Token> drafts, int64_t& steps) = 0;
  /// Takes a token that was sampled under its mask. With drafts, several come in a row. It must be quick.
  virtual void accept(Token token) = 0;
};

/// A sequence's `TokenAdjustment`s, kept up to date a token at a time.
class Adjustments {
 public:
  void add_prompt(std::span<const Token> tokens);
  void add_reply(Token token) { ++entry(token).reply_count; }
  void set_bias(Token token, float bias) { entry(token).bias = bias; }
  /// How many tokens have an adjustment.
  size_t size() const { return entries_.size(); }
  /// For a readout, in which `banned` tokens cannot win, and `drafts` count as part of the reply.
  std::vector<TokenAdjustment> list(std::span<const Token> banned, std::span<const Token> drafts = {}) const;

 private:
  TokenAdjustment& entry(Token token);

  std::vector<TokenAdjustment> entries_;
  std::unordered_map<Token, size_t> index_;
};

/// Whether a sequence's history changes its logits.
bool has_penalties(const SamplerSettings& settings);

using SessionId = uint64_t;
constexpr SessionId kNoSession = 0;

/// An image of a prompt. Its rows hold the token that the decoder is to embed there.
struct PromptImage {
  int position = 0;  // of its first row
  std::shared_ptr<const Picture> picture;
  std::array<uint32_t, 8> digest{};  // SHA-256 of its size and pixels
  bool has_breaks = false;           // A row without features stands between each line and the next.
};

/// Checked by the engine: tokens are in the vocabulary, and every row fits the context.
struct Request {
  std::vector<Token> tokens;    // at least one
  std::vector<int> boundaries;  // where later prompts may depart from this one, such as the ends of messages
  std::vector<PromptImage> images;  // in order, and each followed by some text
  int max_tokens = 0;
  int min_tokens = 0;
  std::vector<Token> end_tokens;  // distinct; each ends the reply, and is not sampled before `min_tokens`
  bool stops_on_text = false;     // any other token may be the last too, which only the listener can tell
  SamplerSettings sampler;
  Adjustments adjustments;
  int top = -1;  // as in `Readout`
  bool logits = false;
  bool score_prompt = false;
  std::shared_ptr<Constraint> constraint;  // if any
  /// If set, `max_tokens` is 1, and `tokens` follow those of the session's earlier requests. A request that
  /// fails or is cancelled ends its session.
  SessionId session = kNoSession;
  CacheScope scope{};            // the same in all steps of a session
  int32_t adapter = kNoAdapter;  // likewise
  std::shared_ptr<Listener> listener;
  /// An earlier request for nearly the same tokens has searched the disk, and renewed their entries.
  bool follows_up = false;
};

}  // namespace ingot
