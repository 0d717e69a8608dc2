#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/event_queue.hpp"
#include "engine/loaded_encoder.hpp"
#include "engine/machine.hpp"
#include "engine/model_images.hpp"
#include "engine/model_text.hpp"
#include "ingot/engine.hpp"
#include "model/generation_config.hpp"
#include "runtime/worker.hpp"

namespace ingot {

/// It has a worker or an encoder. They come last because they must stop first: they use `text` and the
/// memory.
struct LoadedModel {
  std::shared_ptr<Machine> machine;
  std::optional<Budget::Lease> memory;
  std::optional<Budget::Lease> draft_memory;
  int vocabulary_size = 0;
  int native_context_tokens = 0;
  bool context_shrunk = false;  // by the budget
  Sampling defaults;
  ReplyDefaults reply_defaults;
  ModelText text;
  ModelImages images;
  Inspection inspection;  // whose abilities are found when it is first asked for
  std::once_flag abilities_found;
  std::vector<std::string> adapters;  // their names
  std::atomic<SessionId> last_session = kNoSession;
  std::optional<Worker> worker;
  std::optional<LoadedEncoder> encoder;

  Task task() const { return encoder ? encoder->task() : Task::generate; }
  /// Throws unless the model is for this.
  void require(Task wanted) const;
  int context_tokens() const { return memory->plan().options.context_tokens; }
  /// As `Segment::adapter`. Throws if the name is neither empty nor an adapter's.
  int32_t adapter_named(std::string_view name) const;
  /// As `ModelText::encode`.
  EncodedPrompt encode_chat(const Chat& chat, std::optional<int> context) const;
  /// Throws unless a prompt fits the context, with room for a reply if it `needs_reply`.
  void check_length(size_t prompt_tokens, bool needs_reply) const;
  /// A request with its sampler and biases. `history` is called for the tokens that penalties fall on, if the
  /// request has any.
  Request make_request(const Sampling& sampling, const std::function<Adjustments()>& history) const;
};

struct Model::Impl : LoadedModel {};

CacheScope scope_named(std::string_view name);

PreparedRequest prepare_request(std::shared_ptr<LoadedModel> model, std::span<const Prompt> prompts,
                                int samples, const GenerateOptions& options);
Generation make_generation(std::shared_ptr<LoadedModel> model, std::shared_ptr<EventQueue> events);
Session make_session(std::shared_ptr<LoadedModel> model, const CacheScope& scope, int32_t adapter);

}  // namespace ingot
