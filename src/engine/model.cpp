#include <algorithm>

#include "base/fail.hpp"
#include "engine/checks.hpp"
#include "engine/model_impl.hpp"
#include "engine/reply_stream.hpp"

namespace ingot {
namespace {

Generation start(const std::shared_ptr<LoadedModel>& model, std::vector<Token> prompt, bool continues_text,
                 const GenerateOptions& options) {
  check_at_least("max_tokens", options.max_tokens.value_or(0), 0);
  check_between("min_tokens", options.min_tokens, 0, options.max_tokens.value_or(model->context_tokens()));
  check_between("logprobs", options.logprobs.value_or(0), 0, kMaxTopCandidates);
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

  const std::span<const Token> continued(prompt.data(), continues_text ? prompt.size() : 0);
  const auto events = std::make_shared<ReplyStream>(model->text, options, continued);
  request.listener = events;
  request.boundaries = model->text.boundaries(prompt);
  request.tokens = std::move(prompt);
  model->worker->add(std::move(request));
  return make_generation(model, events);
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
  return start(impl_, encode(chat), /*continues_text=*/false, options);
}

Generation Model::generate(std::string_view text, const GenerateOptions& options) const {
  return start(impl_, tokenizer().encode(text), /*continues_text=*/true, options);
}

Generation Model::generate(std::span<const Token> tokens, const GenerateOptions& options) const {
  return start(impl_, {tokens.begin(), tokens.end()}, /*continues_text=*/true, options);
}

Session Model::open_session() const {
  return make_session(impl_);
}

std::vector<Token> Model::encode(const Chat& chat) const {
  return impl_->text.encode(chat);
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
