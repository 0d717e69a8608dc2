#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "engine/chat.hpp"
#include "engine/checks.hpp"
#include "engine/model_impl.hpp"
#include "engine/reply_stream.hpp"
#include "image/digest.hpp"

namespace ingot {
namespace {

CacheScope scope_named(std::string_view name) {
  return name.empty() ? CacheScope{} : std::bit_cast<CacheScope>(digest_of(name));
}

Prompt encode_chat(const LoadedModel& model, const Chat& chat, std::optional<int> context_tokens) {
  // A text model's template has its own ways to fail on an image. This says why.
  if (model.images.most_tokens() == 0) model.images.lay_out({}, images_of(chat));
  return model.text.encode(chat, context_tokens);
}

void check_reply_form(const Prompt& prompt, const GenerateOptions& options) {
  check_at_least("reasoning_budget", options.reasoning_budget.value_or(0), 0);
  const bool required = options.tool_choice == ToolChoice::required;
  if (required && prompt.tools.empty())
    fail(ErrorCode::invalid_argument, "tool_choice requires a call, but there are no tools");
  if (options.required_tool.empty()) return;
  if (!required) fail(ErrorCode::invalid_argument, "required_tool needs ToolChoice::required");
  const auto is_named = [&](const Tool& tool) { return tool.name == options.required_tool; };
  if (std::none_of(prompt.tools.begin(), prompt.tools.end(), is_named)) {
    fail(ErrorCode::invalid_argument, "tool_choice names '{}', which is not among the tools",
         options.required_tool);
  }
}

Generation start(const std::shared_ptr<LoadedModel>& model, const Prompt& source,
                 const GenerateOptions& options) {
  check_at_least("max_tokens", options.max_tokens.value_or(0), 0);
  check_between("min_tokens", options.min_tokens, 0, options.max_tokens.value_or(model->context_tokens()));
  check_between("logprobs", options.logprobs.value_or(0), 0, kMaxTopCandidates);
  check_reply_form(source, options);
  LaidOutPrompt laid_out = model->images.lay_out(source.tokens, source.images);
  std::vector<Token>& prompt = laid_out.tokens;
  check_tokens(prompt, model->vocabulary_size);
  model->check_length(prompt.size(), options.max_tokens != 0);

  Request request = model->make_request(options.sampling, [&] {
    Adjustments history;
    history.add_prompt(prompt);
    return history;
  });
  const int room = model->context_tokens() - static_cast<int>(prompt.size());
  request.max_tokens = std::min(options.max_tokens.value_or(room), room);
  request.min_tokens = options.min_tokens;
  const std::span<const Token> end_tokens = model->text.end_tokens();
  if (!options.ignore_eos) request.banned.assign(end_tokens.begin(), end_tokens.end());
  request.top = options.logprobs.value_or(-1);
  request.score_prompt = options.prompt_logprobs;
  request.scope = scope_named(options.cache_scope);

  const auto events = std::make_shared<ReplyStream>(model->text, source, options);
  request.listener = events;
  request.constrained = events->constrained();
  request.images = model->images.decode(laid_out.slots, request.scope);
  request.boundaries = model->text.boundaries(prompt);
  request.tokens = std::move(prompt);
  Generation generation = make_generation(model, events);
  model->worker->add(std::move(request));
  return generation;
}

Generation continue_tokens(const std::shared_ptr<LoadedModel>& model, std::vector<Token> tokens,
                           const GenerateOptions& options) {
  if (options.reasoning_budget)
    fail(ErrorCode::invalid_argument, "reasoning_budget needs a chat, not raw text or tokens");
  return start(model, {.tokens = std::move(tokens)}, options);
}

}  // namespace

void LoadedModel::check_length(size_t prompt_tokens, bool needs_reply) const {
  const size_t context = context_tokens();
  if (prompt_tokens + (needs_reply ? 1 : 0) <= context) return;
  std::string message = fmt::format("the prompt has {} tokens, but the context holds {}{}", prompt_tokens,
                                    context, needs_reply ? " for the prompt and the reply together" : "");
  if (context_shrunk) {
    message += fmt::format(" (the model allows {}, but the memory budget leaves {} for its cache)",
                           native_context_tokens, format_bytes(memory->plan().cache_bytes()));
  }
  throw Error(ErrorCode::context_length_exceeded, message);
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
  const Prompt prompt = encode_chat(*impl_, chat, context_tokens());
  if (prompt.continues_text && (options.json_schema || options.tool_choice == ToolChoice::required)) {
    fail(ErrorCode::unsupported,
         "an answer that the chat has begun cannot be held to a schema or a required tool call");
  }
  return start(impl_, prompt, options);
}

Generation Model::generate(std::string_view text, const GenerateOptions& options) const {
  return continue_tokens(impl_, impl_->text.encode(text, context_tokens()), options);
}

Generation Model::generate(std::span<const Token> tokens, const GenerateOptions& options) const {
  return continue_tokens(impl_, {tokens.begin(), tokens.end()}, options);
}

Session Model::open_session(std::string_view cache_scope) const {
  return make_session(impl_, scope_named(cache_scope));
}

std::vector<Token> Model::encode(const Chat& chat) const {
  Prompt prompt = encode_chat(*impl_, chat, std::nullopt);
  return impl_->images.lay_out(std::move(prompt.tokens), prompt.images).tokens;
}

bool Model::can_reason() const {
  return impl_->text.can_reason();
}

const Tokenizer& Model::tokenizer() const {
  return impl_->text.tokenizer();
}

int Model::context_tokens() const {
  return impl_->context_tokens();
}

ModelStats Model::stats() const {
  return impl_->worker->stats();
}

}  // namespace ingot
