#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/context_overflow.hpp"
#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "engine/chat.hpp"
#include "engine/checks.hpp"
#include "engine/inspection.hpp"
#include "engine/model_impl.hpp"
#include "image/digest.hpp"
#include "text/chat/request.hpp"

namespace ingot {
namespace {

Generation generate_one(const Model& model, const Prompt& prompt, const GenerateOptions& options) {
  return std::move(model.prepare({&prompt, 1}, 1, options).start().front());
}

}  // namespace

CacheScope scope_named(std::string_view name) {
  return name.empty() ? CacheScope{} : std::bit_cast<CacheScope>(digest_of(name));
}

void LoadedModel::require(Task wanted) const {
  if (task() == wanted) return;
  const auto verb = [](Task of) {
    if (of == Task::generate) return "generate text";
    return of == Task::embed ? "give embeddings" : "rerank documents";
  };
  fail(ErrorCode::unsupported, "this model cannot {}; it can only {}", verb(wanted), verb(task()));
}

int32_t LoadedModel::adapter_named(std::string_view name) const {
  if (name.empty()) return kNoAdapter;
  if (const auto found = std::ranges::find(adapters, name); found != adapters.end())
    return static_cast<int32_t>(found - adapters.begin());
  fail(ErrorCode::invalid_argument, "there is no adapter {}; the model was loaded with {}", printable(name),
       adapters.empty() ? "none" : fmt::format("{}", fmt::join(adapters, ", ")));
}

EncodedPrompt LoadedModel::encode_chat(const Chat& chat, std::optional<int> context) const {
  require(Task::generate);
  // A text model's template has its own ways to fail on an image. This says why.
  if (!request_of(chat).images.empty()) images.require_tower();
  return text.encode(chat, context);
}

void LoadedModel::check_length(size_t prompt_tokens, bool needs_reply) const {
  const size_t context = context_tokens();
  if (prompt_tokens + (needs_reply ? 1 : 0) <= context) return;
  std::string message = fmt::format("the prompt has {} tokens, but the context holds {}{}", prompt_tokens,
                                    context, needs_reply ? " for the prompt and the reply together" : "");
  if (context_shrunk) {
    message += fmt::format(" (the model allows {}, but the memory budget leaves {} for its cache)",
                           native_context_tokens, format_bytes(memory->plan().cache_bytes()));
  }
  throw ContextOverflow(message, prompt_tokens, context);
}

Request LoadedModel::make_request(const Sampling& sampling,
                                  const std::function<Adjustments()>& history) const {
  Request request{.sampler = settle_sampling(sampling, defaults, vocabulary_size)};
  if (has_penalties(request.sampler)) request.adjustments = history();
  for (const Sampling* source : {&defaults, &sampling}) {
    for (const auto& [token, bias] : source->logit_bias) request.adjustments.set_bias(token, bias);
  }
  return request;
}

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Generation Model::generate(const Chat& chat, const GenerateOptions& options) const {
  return generate_one(*this, chat, options);
}

Generation Model::generate(std::string_view text, const GenerateOptions& options) const {
  return generate_one(*this, std::string(text), options);
}

Generation Model::generate(std::span<const Token> tokens, const GenerateOptions& options) const {
  return generate_one(*this, std::vector(tokens.begin(), tokens.end()), options);
}

PreparedRequest Model::prepare(std::span<const Prompt> prompts, int samples,
                               const GenerateOptions& options) const {
  impl_->require(Task::generate);
  return prepare_request(impl_, prompts, samples, options);
}

Session Model::open_session(std::string_view cache_scope, std::string_view adapter) const {
  impl_->require(Task::generate);
  return make_session(impl_, scope_named(cache_scope), impl_->adapter_named(adapter));
}

std::future<Embeddings> Model::embed(std::span<const std::string> texts, const EmbedOptions& options) const {
  impl_->require(Task::embed);
  return impl_->encoder->embed(texts, options);
}

std::future<Relevance> Model::rerank(std::string_view query, std::span<const std::string> documents,
                                     const RerankOptions& options) const {
  impl_->require(Task::rerank);
  return impl_->encoder->rerank(query, documents, options);
}

Task Model::task() const {
  return impl_->task();
}

std::vector<Token> Model::encode(const Chat& chat) const {
  EncodedPrompt prompt = impl_->encode_chat(chat, std::nullopt);
  return impl_->images.lay_out(std::move(prompt.tokens), prompt.images).tokens;
}

bool Model::can_reason() const {
  return impl_->text.can_reason();
}

const Tokenizer& Model::tokenizer() const {
  return impl_->text.tokenizer();
}

int64_t Model::memory_bytes() const {
  const std::optional<Budget::Lease>& draft = impl_->draft_memory;
  return impl_->memory->plan().total_bytes() + (draft ? draft->plan().total_bytes() : 0);
}

const Inspection& Model::inspection() const {
  std::call_once(impl_->abilities_found, [&] { set_abilities(impl_->inspection, impl_->text); });
  return impl_->inspection;
}

int Model::context_tokens() const {
  return impl_->context_tokens();
}

ModelStats Model::stats() const {
  if (!impl_->encoder) return impl_->worker->stats();
  ModelStats stats = impl_->encoder->stats();
  stats.cache_bytes = impl_->memory->plan().cache_bytes();
  return stats;
}

}  // namespace ingot
