#include "engine/reply_stream.hpp"

#include <algorithm>
#include <iterator>

#include "base/current_error.hpp"
#include "text/reply/call_id.hpp"
#include "text/reply/types.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {

ReplyStops::ReplyStops(const ModelText& text, const GenerateOptions& options) : in_text(options.stop) {
  std::vector<std::string> with_control;
  for (const std::string& stop : options.stop) {
    if (text_tokenizer_of(text.tokenizer()).has_added_token(stop)) with_control.push_back(stop);
  }
  in_tokens = TokenStops(with_control);
  tokens =
      std::make_shared<const std::set<Token>>(options.stop_token_ids.begin(), options.stop_token_ids.end());
}

ReplySetup::ReplySetup(const ModelText& text, const EncodedPrompt& prompt, const GenerateOptions& options,
                       ReplyStops reply_stops)
    : end_tokens(text.end_tokens()), stops(std::move(reply_stops)) {
  if (text.has_tokenizer()) {
    tokenizer = &text_tokenizer_of(text.tokenizer());
    decoder.emplace(*tokenizer, /*skip_special=*/true,
                    std::span(prompt.tokens.data(), prompt.continues_text ? prompt.tokens.size() : 0));
  }

  ReplyForm wanted{.syntax = prompt.syntax,
                   .parallel_calls = options.parallel_tool_calls,
                   .json_answer = options.json_schema.has_value()};
  if (options.tool_choice != ToolChoice::none) wanted.tools = prompt.tools;
  if (!wanted.tools.empty() || !wanted.syntax.reasoning_open.empty()) {
    wanted.marker_tokens = ReplyParser::find_marker_tokens(
        wanted, [&](std::string_view marker) { return text.has_token(marker); });
    form = std::make_shared<const ReplyForm>(std::move(wanted));
  }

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
      stops_(setup.stops.in_text),
      token_stops_(setup.stops.in_tokens),
      stop_tokens_(setup.stops.tokens),
      loops_(setup.loops),
      call_syntax_(setup.form ? setup.form->syntax.calls : CallSyntax::none),
      has_stops_(!options.stop.empty()),
      constrained_answer_(options.json_schema || options.regex || !options.choice.empty()),
      ignore_eos_(options.ignore_eos),
      min_tokens_(options.min_tokens) {
  if (setup.form) parser_.emplace(setup.form);
}

bool ReplyStream::on_token(ReadoutResult result) {
  const Token token = result.token.token;
  ++generated_;
  try {
    deliver(admit(token), {std::move(result.token)});
  } catch (...) {
    break_off();
    return false;
  }
  const bool ends_turn = is_end(token) || (parser_ && parser_->turn_ended() && generated_ > min_tokens_);
  if (stops_.stopped() || token_stop_ || (ends_turn && !ignore_eos_)) return false;
  looped_ = loops_ && loops_->add(token);
  return !looped_;
}

bool ReplyStream::is_end(Token token) const {
  return std::binary_search(end_tokens_.begin(), end_tokens_.end(), token);
}

std::vector<ReplyPiece> ReplyStream::admit(Token token) {
  TokenStops::Spelled spelled{token, decoder_ ? tokenizer_->token_bytes(token) : ""};
  // Clients list the model's own endings among their stops. Such a reply is whole, not cut.
  const bool ends_turn = !ignore_eos_ && (is_end(token) || (parser_ && parser_->ends_turn(spelled.bytes)));
  if (!ends_turn && stop_tokens_->contains(token)) token_stop_ = spelled.bytes;
  if (!decoder_ || token_stop_) return {};
  if (ends_turn) {
    std::vector<TokenStops::Spelled> rest = token_stops_.flush();
    rest.push_back(std::move(spelled));
    return read(rest);
  }
  spelled.is_control =
      is_end(token) || tokenizer_->is_special(token) || (parser_ && parser_->reads(spelled.bytes));
  const std::vector<TokenStops::Spelled> ready =
      token_stops_.push(std::move(spelled), generated_ > min_tokens_);
  if (!token_stops_.found().empty()) token_stop_ = token_stops_.found();
  return read(ready);
}

std::vector<ReplyPiece> ReplyStream::read(const std::vector<TokenStops::Spelled>& tokens) {
  std::vector<ReplyPiece> pieces;
  for (const TokenStops::Spelled& token : tokens) std::ranges::move(read(token), std::back_inserter(pieces));
  return pieces;
}

/// Special tokens and end tokens have no text, but the parser needs those that are its markers.
std::vector<ReplyPiece> ReplyStream::read(const TokenStops::Spelled& spelled) {
  const std::string& spelling = spelled.bytes;
  const bool is_text = !is_end(spelled.token) && !tokenizer_->is_special(spelled.token);
  const bool is_marker = parser_ && spelled.stop_bytes == 0 && parser_->reads(spelling);
  // A character that this token interrupts belongs to the tokens before it.
  const bool starts_character = !spelling.empty() && (spelling[0] & 0xC0) != 0x80;
  const bool interrupts = is_marker || (parser_ && is_text && starts_character);
  std::string text = interrupts ? decoder_->flush() : "";
  if (parser_ && !is_end(spelled.token)) token_starts_.push_back(parsed_bytes_ + text.size());
  if (is_marker) {
    std::vector<ReplyPiece> pieces = parse(std::move(text));
    if (is_text) decoder_->push(spelled.token);
    parsed_bytes_ += spelling.size();
    std::ranges::move(parser_->push_marker(spelling), std::back_inserter(pieces));
    return pieces;
  }
  if (is_text) text += decoder_->push(spelled.token);
  if (is_text && spelled.stop_bytes > 0) {
    // The decoder keeps back an unfinished character, which here is the stop string's.
    std::string_view stop = std::string_view(spelling).substr(spelling.size() - spelled.stop_bytes);
    while (!text.ends_with(stop)) stop.remove_suffix(1);
    text.resize(text.size() - stop.size());
    decoder_->flush();
  }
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
    flush(reason == FinishReason::stop && !stops_.stopped() && !token_stop_);
    deliver_finish(reason, usage);
  } catch (...) {
    break_off();
  }
}

void ReplyStream::deliver_finish(FinishReason reason, const Usage& usage) {
  if (reason == FinishReason::stop && calls_ > 0) reason = FinishReason::tool_calls;
  if (stops_.stopped()) reason = FinishReason::stop;
  // Clients take any other reason to mean that the arguments or the constrained answer are whole.
  const bool cut_in_constraint = cut_in_arguments_ || (constrained_answer_ && calls_ == 0);
  if ((stops_.stopped() || token_stop_) && cut_in_constraint) reason = FinishReason::length;
  Event event{.kind = Event::Kind::finish,
              .finish_reason = reason,
              .stop_text = stops_.stopped() ? stops_.found() : token_stop_.value_or(""),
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
  deliver(read(token_stops_.flush()));
  deliver(parse(decoder_->flush()));
  cut_in_arguments_ = parser_ && parser_->in_arguments() && !stops_.stopped();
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
