#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/event_queue.hpp"
#include "engine/model_text.hpp"
#include "engine/reply_constraint.hpp"
#include "text/reply/parser.hpp"
#include "text/stop_matcher.hpp"
#include "text/stream_decoder.hpp"

namespace ingot {

/// Turns a reply's tokens into events, and says where the reply stops. It does so on the worker's thread, so
/// that no step is spent past a stop string however slowly the events are read.
class ReplyStream : public EventQueue {
 public:
  /// `text` must outlive the request. Throws for options that cannot be honoured.
  ReplyStream(const ModelText& text, const Prompt& prompt, const GenerateOptions& options);

  bool constrained() const { return constraint_ != nullptr; }

  TokenMask next_mask() override { return constraint_->mask(); }
  bool on_token(ReadoutResult result) override;
  void on_finish(FinishReason reason, const Usage& usage) override;
  void on_error(const Error& error) override;

 private:
  std::vector<ReplyPiece> read(Token token, bool is_end);
  std::vector<ReplyPiece> parse(std::string text);
  /// Pushes the events for `pieces`, the first of them with `tokens`.
  void deliver(std::vector<ReplyPiece> pieces, std::vector<ScoredToken> tokens = {});
  void deliver_text(std::string text, std::vector<ScoredToken> tokens = {});
  void deliver_finish(FinishReason reason, const Usage& usage);
  /// Fails the reply with the exception in hand, which may have left the reading half done.
  void break_off();
  void flush(bool turn_ended);
  int count_reasoning_tokens() const;

  std::span<const Token> end_tokens_;
  const TextTokenizer* tokenizer_ = nullptr;  // null with random weights
  std::optional<StreamDecoder> decoder_;      // absent once the text has ended
  std::optional<ReplyParser> parser_;         // absent if the reply is all text
  std::unique_ptr<ReplyConstraint> constraint_;
  StopMatcher stops_;  // in the answer alone
  CallSyntax call_syntax_;
  bool ignore_eos_;
  int min_tokens_;
  int generated_ = 0;
  int calls_ = 0;
  size_t parsed_bytes_ = 0;
  std::vector<size_t> token_starts_;  // in the parser's text
};

}  // namespace ingot
