#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ingot/chat.hpp"
#include "ingot/generation.hpp"

namespace ingot {

/// What a reply follows: a chat, or a text or token ids to continue.
using Prompt = std::variant<Chat, std::string, std::vector<Token>>;

/// Several replies that are asked for together, from `Model::prepare`. They share the work on their prompts,
/// images and schema, and together they have one request's claim to the running slots. Cheap to copy, and
/// safe to share between threads. It keeps its model loaded.
class PreparedRequest {
 public:
  /// Of the prompt at this index, as the model reads it.
  std::span<const Token> prompt_tokens(size_t prompt) const;
  /// About how much memory outside the engine's budget the request holds from `start` until its replies end:
  /// decoded images, compiled schemas and prompts. What the replies write is not counted.
  int64_t held_bytes() const;

  /// Decodes the images and starts all replies, or throws and starts none. Reply `i` is sample `i % samples`
  /// of prompt `i / samples`. If there is a seed, sample `k` has that seed plus `k`.
  std::vector<Generation> start() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit PreparedRequest(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace ingot
