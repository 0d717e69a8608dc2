#include "engine/reply_stream.hpp"

#include <algorithm>

#include "base/current_error.hpp"
#include "text/reply/call_id.hpp"
#include "text/reply/types.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {

ReplySetup::ReplySetup(const ModelText& text, const EncodedPrompt& prompt, const GenerateOptions& options,
                       StopMatcher stop_strings)
    : end_tokens(text.end_tokens()), stops(std::move(stop_strings)) {
  // Without a tokenizer there is no text, and asking for it says so.
  if (text.has_tokenizer() || !options.stop.empty()) {
    tokenizer = &text_tokenizer_of(text.tokenizer());
    decoder.emplace(*tokenizer, /*skip_special=*/true,
                    std::span(prompt.tokens.data(), prompt.continues_text ? prompt.tokens.size() : 0));
  }

  ReplyForm wanted{.syntax = prompt.syntax,
                   .parallel_calls = options.parallel_tool_calls,
                   .json_answer = options.json_schema.has_value()};
  if (options.tool_choice != ToolChoice::none) wanted.tools = prompt.tools;
  if (!wanted.tools.empty() || !wanted.syntax.reasoning_open.empty())
    form = std::make_shared<const ReplyForm>(std::move(wanted));

  if (options.max_tokens || options.ignore_eos) return;
  auto asked = std::make_shared<AskedRepetition>(tokenizer, prompt.tokens, text.messages(prompt.tokens));
  if (options.json_schema) asked->add_schema(*options.json_schema);
  if (options.regex) asked->add_schema(json_string(*options.regex));
  for (const std::string& choice : options.choice) asked->add_schema(json_string(choice));
  for (const Tool& tool : prompt.tools) {
    if (tool.strict || options.tool_choice == ToolChoice::required) asked->add_schema(tool.parameters);
  }
  // Where the reasoning has a budget, a loop in it ends there, and the answer follows.
  loops.emplace(std::move(asked), std::max(options.min_tokens, options.reasoning_budget.value_or(0)));
}

ReplyStream::ReplyStream(const ReplySetup& setup, const GenerateOptions& options)
    : EventQueue(options.cancel),
      end_tokens_(setup.end_tokens),
      tokenizer_(setup.tokenizer),
      decoder_(setup.decoder),
      stops_(setup.stops),
      loops_(setup.loops),
      call_syntax_(setup.form ? setup.form->syntax.calls : CallSyntax::none),
      has_stops_(!options.stop.empty()),
      ignore_eos_(options.ignore_eos),
      min_tokens_(options.min_tokens) {
  if (setup.form) parser_.emplace(setup.form);
}

bool ReplyStream::on_token(ReadoutResult result) {
  const Token token = result.token.token;
  const bool is_end = std::binary_search(end_tokens_.begin(), end_tokens_.end(), token);
  ++generated_;
  try {
    deliver(read(token, is_end), {std::move(result.token)});
  } catch (...) {
    break_off();
    return false;
  }
  const bool ends_turn = is_end || (parser_ && parser_->turn_ended() && generated_ > min_tokens_);
  if (stops_.stopped() || (ends_turn && !ignore_eos_)) return false;
  looped_ = loops_ && loops_->add(token);
  return !looped_;
}

/// Special tokens and end tokens have no text, but the parser needs those that are its markers.
std::vector<ReplyPiece> ReplyStream::read(Token token, bool is_end) {
  if (!decoder_) return {};
  const bool is_text = !is_end && !tokenizer_->is_special(token);
  if (!parser_) return parse(is_text ? decoder_->push(token) : "");
  const std::string spelling = tokenizer_->token_bytes(token);
  const bool is_marker = parser_->reads(spelling) && (!is_text || spelling.ends_with('>'));
  // A character that this token interrupts belongs to the tokens before it.
  const bool starts_character = !spelling.empty() && (spelling[0] & 0xC0) != 0x80;
  const bool interrupts = is_marker || (is_text && starts_character);
  std::string text = interrupts ? decoder_->flush() : "";
  if (!is_end) token_starts_.push_back(parsed_bytes_ + text.size());
  if (is_text || is_marker) text += is_text ? decoder_->push(token) : spelling;
  return parse(std::move(text));
}

std::vector<ReplyPiece> ReplyStream::parse(std::string text) {
  if (!parser_) return {{ReplyPiece::Kind::text, std::move(text)}};
  parsed_bytes_ += text.size();
  return parser_->push(text);
}

void ReplyStream::deliver(std::vector<ReplyPiece> pieces, std::vector<ScoredToken> tokens) {
  if (pieces.empty() || pieces[0].kind != ReplyPiece::Kind::text) deliver_text({}, std::exchange(tokens, {}));
  for (ReplyPiece& piece : pieces) {
    if (piece.kind == ReplyPiece::Kind::text) {
      deliver_text(stops_.push(piece.text, generated_ > min_tokens_), std::exchange(tokens, {}));
      continue;
    }
    if (stops_.stopped()) return;
    deliver_text(stops_.flush());
    Event event{.kind = Event::Kind::tool_call};
    if (piece.kind == ReplyPiece::Kind::reasoning) {
      event = {.kind = Event::Kind::reasoning, .text = std::move(piece.text)};
    } else if (piece.kind == ReplyPiece::Kind::call) {
      event.call = {.id = make_call_id(call_syntax_), .name = std::move(piece.text)};
      event.call_index = calls_++;
    } else {
      event.call.arguments = std::move(piece.text);
      event.call_index = calls_ - 1;
    }
    push(std::move(event));
  }
}

void ReplyStream::deliver_text(std::string text, std::vector<ScoredToken> tokens) {
  if (text.empty() && tokens.empty()) return;
  push({.kind = Event::Kind::text, .text = std::move(text), .tokens = std::move(tokens)});
}

void ReplyStream::on_finish(FinishReason reason, const Usage& usage) {
  if (looped_) reason = FinishReason::length;
  try {
    flush(reason == FinishReason::stop && !stops_.stopped());
    deliver_finish(reason, usage);
  } catch (...) {
    break_off();
  }
}

void ReplyStream::deliver_finish(FinishReason reason, const Usage& usage) {
  if (reason == FinishReason::stop && calls_ > 0) reason = FinishReason::tool_calls;
  Event event{.kind = Event::Kind::finish,
              .finish_reason = stops_.stopped() ? FinishReason::stop : reason,
              .stop_text = stops_.found(),
              .usage = usage};
  event.looped = looped_ && !stops_.stopped();
  event.usage.reasoning_tokens = count_reasoning_tokens();
  push(std::move(event));
}

void ReplyStream::on_error(const Error& error) {
  try {
    flush(/*turn_ended=*/false);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
  }
  EventQueue::on_error(error);
}

void ReplyStream::break_off() {
  decoder_.reset();
  parser_.reset();
  EventQueue::on_error(current_error());
}

void ReplyStream::flush(bool turn_ended) {
  if (!decoder_) return;
  deliver(parse(decoder_->flush()));
  if (parser_) deliver(parser_->finish(turn_ended));
  deliver_text(stops_.flush());
  decoder_.reset();
}

int ReplyStream::count_reasoning_tokens() const {
  if (!parser_) return 0;
  return static_cast<int>(std::count_if(token_starts_.begin(), token_starts_.end(), [&](size_t start) {
    return covers(parser_->reasoning(), {start, start + 1});
  }));
}

}  // namespace ingot
