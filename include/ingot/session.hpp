#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ingot/progress.hpp"
#include "ingot/sampling.hpp"
#include "ingot/token.hpp"

namespace ingot {

struct StepOptions {
  Sampling sampling;
  int top = 0;          ///< Top candidates to return, at most 20.
  bool logits = false;  ///< Return the logits of the whole vocabulary.
};

/// What the model predicts after a session's tokens.
struct Prediction {
  ScoredToken next;  ///< The sampled token. It is not part of the session until you pass it to `decode`.
  std::vector<float> logits;
};

/// One sequence, advanced a step at a time. A session belongs to one thread at a time; the steps of sessions
/// on different threads run in one batch. A step that throws leaves the session as it was.
class Session {
 public:
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// Appends `tokens` and predicts the next one.
  Prediction prefill(std::span<const Token> tokens, const StepOptions& options = {},
                     const Monitor& monitor = {});
  /// Appends `token`, which penalties count as part of the reply, and predicts the next one.
  Prediction decode(Token token, const StepOptions& options = {});
  /// A session with the same tokens. The two share their cache until they diverge.
  Session fork() const;
  std::span<const Token> tokens() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Session(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace ingot
