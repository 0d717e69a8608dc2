#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>

#include "engine/event_queue.hpp"
#include "engine/loop_watch.hpp"
#include "engine/model_text.hpp"
#include "text/reply/parser.hpp"
#include "text/reply/stop_matcher.hpp"
#include "text/reply/token_stops.hpp"
#include "text/tokenizer/stream_decoder.hpp"

namespace ingot {

/// A request's stop strings and stop tokens. Copies share all that is large.
struct ReplyStops {
  /// Throws if there are strings, and the model lacks a tokenizer.
  ReplyStops(const ModelText& text, const GenerateOptions& options);

  StopMatcher in_text;
  TokenStops in_tokens;
  std::shared_ptr<const std::set<Token>> tokens;
};

/// How the replies to one prompt are read. Each starts from a copy, which shares all that is large.
struct ReplySetup {
  /// `text` must outlive the replies. `reply_stops` are those of `options`.
  ReplySetup(const ModelText& text, const EncodedPrompt& prompt, const GenerateOptions& options,
             ReplyStops reply_stops);

  std::span<const Token> end_tokens;
  const TextTokenizer* tokenizer = nullptr;  // null with random weights
  std::optional<StreamDecoder> decoder;      // likewise
  std::shared_ptr<const ReplyForm> form;     // null if a reply is all text
  ReplyStops stops;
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
  bool is_end(Token token) const;
  /// Checks a token against the stops, and reads those that they let through.
  std::vector<ReplyPiece> admit(Token token);
  std::vector<ReplyPiece> read(const std::vector<TokenStops::Spelled>& tokens);
  std::vector<ReplyPiece> read(const TokenStops::Spelled& spelled);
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
  TokenStops token_stops_;                // anywhere in the reply
  std::shared_ptr<const std::set<Token>> stop_tokens_;
  std::optional<std::string> token_stop_;  // the spelling of either kind, once it has ended the reply
  std::optional<LoopWatch> loops_;
  CallSyntax call_syntax_;
  bool has_stops_;
  bool constrained_answer_;
  bool ignore_eos_;
  int min_tokens_;
  bool looped_ = false;
  bool cut_in_arguments_ = false;
  int generated_ = 0;
  int calls_ = 0;
  size_t parsed_bytes_ = 0;
  std::vector<size_t> token_starts_;  // in the parser's text
};

}  // namespace ingot
