#include "engine/reply_stream.hpp"

#include <algorithm>

#include "engine/internals.hpp"
#include "engine/tokenizer_impl.hpp"

namespace ingot {

ReplyStream::ReplyStream(const ModelText& text, const GenerateOptions& options,
                         std::span<const Token> continued)
    : EventQueue(options.cancel),
      end_tokens_(text.end_tokens()),
      stops_(options.stop),
      ignore_eos_(options.ignore_eos),
      min_tokens_(options.min_tokens) {
  // Without a tokenizer there is no text to find stop strings in, and asking for it says so.
  if (text.has_tokenizer() || !options.stop.empty()) {
    decoder_.emplace(Internals::of(text.tokenizer()).text, /*skip_special=*/true, continued);
  }
}

bool ReplyStream::on_token(ReadoutResult result) {
  const Token token = result.token.token;
  const bool is_end = std::binary_search(end_tokens_.begin(), end_tokens_.end(), token);
  const bool may_stop = ++generated_ > min_tokens_;
  Event event{.kind = Event::Kind::text};
  if (decoder_ && !is_end) event.text = stops_.push(decoder_->push(token), may_stop);
  event.tokens.push_back(std::move(result.token));
  push(std::move(event));
  return !stops_.stopped() && (ignore_eos_ || !is_end);
}

void ReplyStream::on_finish(FinishReason reason, const Usage& usage) {
  flush();
  EventQueue::on_finish(stops_.stopped() ? FinishReason::stop : reason, usage);
}

void ReplyStream::on_error(const Error& error) {
  flush();
  EventQueue::on_error(error);
}

void ReplyStream::flush() {
  if (!decoder_) return;
  std::string text = stops_.push(decoder_->flush(), generated_ > min_tokens_);
  text += stops_.flush();
  if (!text.empty()) push({.kind = Event::Kind::text, .text = std::move(text)});
}

}  // namespace ingot
