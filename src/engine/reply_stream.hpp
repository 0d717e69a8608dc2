#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/event_queue.hpp"
#include "engine/loop_watch.hpp"
#include "engine/model_text.hpp"
#include "text/reply/parser.hpp"
#include "text/reply/stop_matcher.hpp"
#include "text/tokenizer/stream_decoder.hpp"

namespace ingot {

/// How the replies to one prompt are read. Each starts from a copy, which shares all that is large.
struct ReplySetup {
  /// `text` must outlive the replies. `stop_strings` are those of `options`. Throws if they need a tokenizer
  /// that the model lacks.
  ReplySetup(const ModelText& text, const EncodedPrompt& prompt, const GenerateOptions& options,
             StopMatcher stop_strings);

  std::span<const Token> end_tokens;
  const TextTokenizer* tokenizer = nullptr;  // null with random weights
  std::optional<StreamDecoder> decoder;      // likewise
  std::shared_ptr<const ReplyForm> form;     // null if a reply is all text
  StopMatcher stops;
  std::optional<LoopWatch> loops;  // if nothing else bounds a reply
};

/// Turns a reply's tokens into events, and says where the reply stops. It does so on the model's
/// `ReplyThread`, so that a stop string ends the work however slowly the events are read.
class ReplyStream : public EventQueue {
 public:
  ReplyStream(const ReplySetup& setup, const GenerateOptions& options);

  /// As in `Request`.
  bool stops_on_text() const { return has_stops_ || (parser_ && parser_->may_end_turn()); }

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
  const TextTokenizer* tokenizer_;        // null with random weights
  std::optional<StreamDecoder> decoder_;  // absent once the text has ended
  std::optional<ReplyParser> parser_;     // absent if the reply is all text
  StopMatcher stops_;                     // in the answer alone
  std::optional<LoopWatch> loops_;
  CallSyntax call_syntax_;
  bool has_stops_;
  bool ignore_eos_;
  int min_tokens_;
  bool looped_ = false;
  int generated_ = 0;
  int calls_ = 0;
  size_t parsed_bytes_ = 0;
  std::vector<size_t> token_starts_;  // in the parser's text
};

}  // namespace ingot
