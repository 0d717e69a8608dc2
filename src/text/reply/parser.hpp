#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "text/reply/call_block.hpp"
#include "text/reply/call_markers.hpp"
#include "text/reply/harmony_header.hpp"
#include "text/reply/syntax.hpp"
#include "text/span.hpp"

namespace ingot {

/// What a request expects of its reply.
struct ReplyForm {
  ReplySyntax syntax;
  std::vector<Tool> tools;  ///< Without any, nothing is a call.
  bool parallel_calls = true;
  bool json_answer = false;  ///< Markers inside the answer's strings are text.
  /// The markers that count only as their own tokens. Spelled in other tokens, they are quotations.
  std::vector<std::string> marker_tokens;
};

/// Splits a reply into reasoning, text and tool calls, the same however its text is divided. It reads no byte
/// more than a few times, and text that turns out to be no call is delivered as it was written.
class ReplyParser {
 public:
  explicit ReplyParser(std::shared_ptr<const ReplyForm> form);
  explicit ReplyParser(ReplyForm form) : ReplyParser(std::make_shared<const ReplyForm>(std::move(form))) {}
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// The `marker_tokens` for a vocabulary.
  static std::vector<std::string> find_marker_tokens(const ReplyForm& form,
                                                     const std::function<bool(std::string_view)>& has_token);

  /// Whether a token with this spelling is part of the syntax, and so must be pushed with `push_marker`.
  bool reads(std::string_view spelling) const;
  /// Whether it is a marker that ends the turn.
  bool ends_turn(std::string_view spelling) const;
  /// If `text` is whole characters, so is each piece.
  std::vector<ReplyPiece> push(std::string_view text);
  std::vector<ReplyPiece> push_marker(std::string_view spelling);
  /// If the model ended its turn, a call that it left open is closed. If it was cut short, the call stays as
  /// it is.
  std::vector<ReplyPiece> finish(bool turn_ended);

  /// Whether a marker has ended the turn.
  bool turn_ended() const { return turn_ended_; }
  /// Whether a call has been announced, and its arguments are unfinished.
  bool in_arguments() const { return block_ && !trial_start_ && block_->in_arguments(); }
  /// Whether its syntax has a marker that ends the turn.
  bool may_end_turn() const { return harmony() || !markers_.turn_ends[0].empty(); }
  /// Where the reasoning lay in the text, markers aside. Final after `finish`.
  const std::vector<Span>& reasoning() const { return reasoning_; }

 private:
  enum class State { header, reasoning, answer };

  bool harmony() const { return form_->syntax.calls == CallSyntax::harmony; }
  bool may_call() const;
  void cut();
  void run();
  void step();
  void read_block(void (CallBlock::*read)(ReplyInput&));
  void read_header();
  void read_reasoning();
  void read_answer();
  bool eat_reasoning_open();
  bool eat_message_end();
  bool eat_turn_end();
  void enter(State state, size_t place);
  CallSite site_for(ReplyOutput& output);
  bool open_block();
  void end_block();
  void end_trial(bool passed);

  std::shared_ptr<const ReplyForm> form_;
  std::map<const Tool*, ToolSchema> schemas_;
  CallMarkers markers_;
  ReplyInput input_;
  ReplyOutput output_;
  State state_ = State::answer;
  HarmonyHeader header_;
  std::optional<CallBlock> block_;
  size_t block_start_ = 0;
  size_t no_calls_before_ = 0;  // This text has been tried as a call.
  int calls_ = 0;
  /// Calls inside the reasoning count only if the turn ends with them. Until that is known they are read on
  /// trial, from this place, into `trial_output_`.
  std::optional<size_t> trial_start_;
  ReplyOutput trial_output_{false};
  bool in_string_ = false;  // Of a JSON answer.
  bool escaped_ = false;
  bool turn_ended_ = false;
  std::vector<Span> reasoning_;
};

}  // namespace ingot
