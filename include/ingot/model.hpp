#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/chat.hpp"
#include "ingot/embedding.hpp"
#include "ingot/generation.hpp"
#include "ingot/request.hpp"
#include "ingot/session.hpp"
#include "ingot/tokenizer.hpp"

namespace ingot {

struct Inspection;

/// A snapshot of a model's work. Totals count from its loading.
struct ModelStats {
  std::string failure;  ///< Why the model can serve no more requests; empty while it is healthy.
  int running = 0;
  int waiting = 0;
  int64_t cache_bytes = 0;       ///< The capacity for keys, values and recurrent state.
  int64_t cache_used_bytes = 0;  ///< Held by running requests.
  int64_t cache_idle_bytes = 0;  ///< Held by the prefix cache alone.
  int64_t total_steps = 0;
  int64_t total_prompt_tokens = 0;
  int64_t total_cached_tokens = 0;
  int64_t total_generated_tokens = 0;
  int64_t total_preemptions = 0;
  int64_t total_drafted_tokens = 0;
  int64_t total_accepted_tokens = 0;  ///< Of the drafted ones.
  int64_t total_encoded_images = 0;
  int max_running = 0;                   ///< How many replies can run in one step.
  int64_t total_failed_disk_writes = 0;  ///< Of entries for `EngineOptions::cache_dir`.
};

/// A loaded model. Copies share it, any thread may call it, and concurrent requests are batched. It stays
/// loaded until its last copy, generation and session are gone.
class Model {
 public:
  /// Starts the assistant's reply. A request that is wrong, or can never fit, throws here.
  Generation generate(const Chat& chat, const GenerateOptions& options = {}) const;
  /// Continues a text, without the chat template.
  Generation generate(std::string_view text, const GenerateOptions& options = {}) const;
  Generation generate(std::span<const Token> tokens, const GenerateOptions& options = {}) const;
  /// For `samples` replies to each of several prompts. It checks and encodes the prompts and compiles the
  /// schema, but reads only the headers of images and runs nothing, so the request can still be turned down.
  PreparedRequest prepare(std::span<const Prompt> prompts, int samples = 1,
                          const GenerateOptions& options = {}) const;

  /// See `GenerateOptions::cache_scope` and `GenerateOptions::adapter`. Forks inherit both.
  Session open_session(std::string_view cache_scope = {}, std::string_view adapter = {}) const;

  /// Starts to turn each text into a vector. A request that is wrong throws here, and the future throws any
  /// later error. The future does not keep the model loaded: freeing the model cancels the work.
  std::future<Embeddings> embed(std::span<const std::string> texts, const EmbedOptions& options = {}) const;
  /// Likewise starts to score how well each document answers a query.
  std::future<Relevance> rerank(std::string_view query, std::span<const std::string> documents,
                                const RerankOptions& options = {}) const;
  /// The calls of any other task throw `ErrorCode::unsupported`.
  Task task() const;

  /// The tokens that `generate` makes of `chat`.
  std::vector<Token> encode(const Chat& chat) const;
  /// Whether the chat template provides for reasoning. If not, the only reasoning effort is "none".
  bool can_reason() const;
  const Tokenizer& tokenizer() const;
  /// The most tokens that a prompt and its reply may have together, or one text or pair of an encoder.
  int context_tokens() const;
  /// Its share of the engine's budget.
  int64_t memory_bytes() const;
  /// What `Engine::inspect` gives, for the model as it was loaded. It has no notices.
  const Inspection& inspection() const;
  ModelStats stats() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Model(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

}  // namespace ingot
