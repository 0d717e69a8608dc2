#include "ingot/request.hpp"

#include <algorithm>
#include <set>

#include "base/context_overflow.hpp"
#include "base/fail.hpp"
#include "engine/checks.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"
#include "engine/reply_constraint.hpp"
#include "engine/reply_stream.hpp"
#include "text/grammar/reply_rules.hpp"

namespace ingot {
namespace {

constexpr int kMostStopTokens = 256;

// What each reply holds.
constexpr int64_t kReplyBytes = 4096;
constexpr int64_t kPromptTokenBytes = sizeof(Token) + sizeof(RowKey);
constexpr int64_t kAdjustmentBytes = 64;  // with its entry in a hash table

/// What the samples of one prompt start from.
struct PreparedPrompt {
  Request request;  // without images, a constraint or a listener
  std::vector<LaidOutPrompt::Slot> images;
  ReplySetup reply;
  std::shared_ptr<const ReplyGrammar> grammar;  // null if the replies are free
};

void check_options(const GenerateOptions& options, int context_tokens, int vocabulary_size) {
  for (const Token token : options.stop_token_ids)
    check_between("a token of stop_token_ids", token, 0, vocabulary_size - 1);
  check_between("the number of stop_token_ids", std::ssize(options.stop_token_ids), 0, kMostStopTokens);
  check_at_least("max_tokens", options.max_tokens.value_or(0), 0);
  check_between("min_tokens", options.min_tokens, 0, options.max_tokens.value_or(context_tokens));
  check_between("logprobs", options.logprobs.value_or(0), 0, kMaxTopCandidates);
  check_at_least("reasoning_budget", options.reasoning_budget.value_or(0), 0);
}

void check_tool_choice(const EncodedPrompt& prompt, const GenerateOptions& options) {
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

EncodedPrompt encode_prompt(const LoadedModel& model, const Prompt& prompt, const GenerateOptions& options) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    EncodedPrompt encoded = model.encode_chat(*chat, model.context_tokens());
    if (encoded.continues_text &&
        (grammar::binds_answer(options) || options.tool_choice == ToolChoice::required)) {
      fail(ErrorCode::unsupported,
           "an answer that the chat has begun cannot be held to a schema, a choice, a regex or a required "
           "tool call");
    }
    return encoded;
  }
  if (options.reasoning_budget)
    fail(ErrorCode::invalid_argument, "reasoning_budget needs a chat, not raw text or tokens");
  if (const auto* text = std::get_if<std::string>(&prompt))
    return {.tokens = model.text.encode(*text, model.context_tokens())};
  return {.tokens = std::get<std::vector<Token>>(prompt)};
}

/// Throws unless the result fits the model.
LaidOutPrompt lay_out_checked(const LoadedModel& model, const EncodedPrompt& prompt, bool needs_reply) {
  LaidOutPrompt laid_out;
  try {
    laid_out = model.images.lay_out(prompt.tokens, prompt.images);
  } catch (const ContextOverflow& error) {
    throw ContextOverflow(fmt::format("{}, but the context holds {}", error.what(), model.context_tokens()),
                          error.prompt_tokens, model.context_tokens());
  }
  check_tokens(laid_out.tokens, model.vocabulary_size);
  model.check_length(laid_out.tokens.size(), needs_reply);
  return laid_out;
}

Request runtime_request(const LoadedModel& model, std::vector<Token> prompt, const GenerateOptions& options) {
  Request request;
  const int room = model.context_tokens() - static_cast<int>(prompt.size());
  const int default_limit =
      std::max(model.reply_defaults.max_tokens(static_cast<int>(prompt.size())), options.min_tokens);
  request.max_tokens = std::min(options.max_tokens.value_or(default_limit), room);
  request.min_tokens = options.min_tokens;
  std::set<Token> end_tokens(options.stop_token_ids.begin(), options.stop_token_ids.end());
  if (!options.ignore_eos) end_tokens.insert(model.text.end_tokens().begin(), model.text.end_tokens().end());
  request.end_tokens.assign(end_tokens.begin(), end_tokens.end());
  request.top = options.logprobs.value_or(-1);
  request.score_prompt = options.prompt_logprobs;
  request.boundaries = model.text.boundaries(prompt);
  request.tokens = std::move(prompt);
  return request;
}

}  // namespace

struct PreparedRequest::Impl {
  std::shared_ptr<LoadedModel> model;
  GenerateOptions options;
  int samples = 0;
  CacheScope scope{};
  int32_t adapter = kNoAdapter;
  Request sampling;  // the sampler and the biases, which all prompts have in common
  std::vector<PreparedPrompt> prompts;
  int64_t held_bytes = 0;

  void add(const Prompt& source, const ReplyStops& stops, std::shared_ptr<const ReplyGrammar>& raw_grammar) {
    const EncodedPrompt encoded = encode_prompt(*model, source, options);
    check_tool_choice(encoded, options);
    LaidOutPrompt laid_out = lay_out_checked(*model, encoded, /*needs_reply=*/options.max_tokens != 0);
    PreparedPrompt prompt{runtime_request(*model, std::move(laid_out.tokens), options),
                          std::move(laid_out.slots), ReplySetup(model->text, encoded, options, stops)};

    // A chat's grammar depends on its tools. That of raw prompts depends on the options alone.
    const bool is_raw = !std::holds_alternative<Chat>(source);
    if (is_raw && raw_grammar) {
      prompt.grammar = raw_grammar;
    } else if (model->text.has_tokenizer() || grammar::binds_answer(options)) {
      prompt.grammar = model->text.constraints().compile(encoded.syntax, encoded.tools, options);
      if (prompt.grammar) held_bytes += static_cast<int64_t>(prompt.grammar->rules.bytes());
      if (is_raw) raw_grammar = prompt.grammar;
    }

    const int64_t tokens = std::ssize(prompt.request.tokens);
    const int64_t penalized =
        has_penalties(sampling.sampler) ? std::min<int64_t>(tokens, model->vocabulary_size) : 0;
    const int64_t adjusted = std::ssize(sampling.adjustments) + penalized;
    held_bytes += samples * (kReplyBytes + tokens * kPromptTokenBytes + adjusted * kAdjustmentBytes);
    for (const LaidOutPrompt::Slot& image : prompt.images) held_bytes += image.framing.bytes();
    prompts.push_back(std::move(prompt));
  }

  /// Appends the prompt's samples, which share its pixels and its grammar.
  void add_samples(const PreparedPrompt& prompt, std::vector<Request>& requests) const {
    Request request = prompt.request;
    request.scope = scope;
    request.adapter = adapter;
    request.images = model->images.decode(prompt.images, scope, options.cancel);
    request.adjustments = sampling.adjustments;
    if (has_penalties(sampling.sampler)) request.adjustments.add_prompt(request.tokens);
    request.sampler = sampling.sampler;
    if (!options.sampling.seed) request.sampler.seed = random_seed();
    for (int sample = 0; sample < samples; ++sample) {
      if (prompt.grammar) request.constraint = make_constraint(prompt.grammar, prompts.size() * samples);
      requests.push_back(request);
      ++request.sampler.seed;
    }
  }
};

PreparedRequest prepare_request(std::shared_ptr<LoadedModel> model, std::span<const Prompt> prompts,
                                int samples, const GenerateOptions& options) {
  check_at_least("the number of prompts", std::ssize(prompts), 1);
  check_at_least("samples", samples, 1);
  check_options(options, model->context_tokens(), model->vocabulary_size);
  const auto impl = std::make_shared<Internals::Impl<PreparedRequest>>();
  impl->options = options;
  if (options.stop.empty() && model->text.has_tokenizer()) impl->options.stop = model->reply_defaults.stop;
  impl->samples = samples;
  impl->scope = scope_named(options.cache_scope);
  impl->adapter = model->adapter_named(options.adapter);
  impl->sampling = model->make_request(options.sampling, [] { return Adjustments(); });
  impl->model = std::move(model);
  const ReplyStops stops(impl->model->text, impl->options);
  std::shared_ptr<const ReplyGrammar> raw_grammar;
  for (const Prompt& prompt : prompts) impl->add(prompt, stops, raw_grammar);
  return Internals::wrap<PreparedRequest>(impl);
}

PreparedRequest::PreparedRequest(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

std::span<const Token> PreparedRequest::prompt_tokens(size_t prompt) const {
  check_between("the index of a prompt", static_cast<int64_t>(prompt), 0, std::ssize(impl_->prompts) - 1);
  return impl_->prompts[prompt].request.tokens;
}

int64_t PreparedRequest::held_bytes() const {
  return impl_->held_bytes;
}

std::vector<Generation> PreparedRequest::start() const {
  Worker& worker = *impl_->model->worker;
  worker.check_room(std::ssize(impl_->prompts) * impl_->samples);  // before anything is decoded or copied
  std::vector<Request> requests;
  for (const PreparedPrompt& prompt : impl_->prompts) impl_->add_samples(prompt, requests);
  std::vector<Generation> generations;
  for (Request& request : requests) {
    const ReplySetup& setup = impl_->prompts[generations.size() / impl_->samples].reply;
    const auto events = std::make_shared<ReplyStream>(setup, impl_->options);
    request.listener = events;
    request.stops_on_text = events->stops_on_text();
    generations.push_back(make_generation(impl_->model, events));
  }
  if (impl_->options.cancel.cancelled()) {  // Their grammar or images may be missing.
    for (const Request& request : requests) {
      request.listener->on_finish(FinishReason::cancelled,
                                  {.prompt_tokens = static_cast<int>(request.tokens.size())});
    }
  } else {
    worker.add_group(requests);
  }
  return generations;
}

}  // namespace ingot
