#include "text/reply/parser.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "ingot/error.hpp"
#include "text/reply/tool_name.hpp"

namespace ingot {
namespace {

constexpr std::array<std::string_view, 7> kHarmonyMarkers{
    "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"};
/// Gemma writes this, then the channel's name.
constexpr std::string_view kGemmaChannel = "<|channel>";

/// Unlike other markers, these may be words in a text.
bool is_plain_tag(std::string_view marker) {
  return marker == "<tool_call>" || marker == "<TOOLCALL>";
}

}  // namespace

ReplyParser::ReplyParser(std::shared_ptr<const ReplyForm> form)
    : form_(std::move(form)),
      markers_(markers_of(form_->syntax.calls)),
      input_(form_->marker_tokens, markers_.turn_ends),
      output_(!form_->tools.empty()) {
  if (harmony()) state_ = State::header;
  if (form_->syntax.start == ReplyStart::after_reasoning) output_.mark();
  if (form_->syntax.start == ReplyStart::in_reasoning) {
    output_.mark();
    enter(State::reasoning, 0);
  }
}

std::vector<std::string> ReplyParser::find_marker_tokens(
    const ReplyForm& form, const std::function<bool(std::string_view)>& has_token) {
  const ReplySyntax& syntax = form.syntax;
  const CallMarkers markers = markers_of(syntax.calls);
  std::vector<std::string> tokens;
  const auto add = [&](std::string_view marker) {
    if (!marker.empty() && has_token(marker)) tokens.emplace_back(marker);
  };
  if (syntax.calls == CallSyntax::harmony) {
    std::ranges::for_each(kHarmonyMarkers, add);
    // Its closer is only how its markers begin.
    if (tokens.size() == kHarmonyMarkers.size()) tokens.emplace_back(markers.close);
    return tokens;
  }
  add(syntax.reasoning_open.starts_with(kGemmaChannel) ? kGemmaChannel : syntax.reasoning_open);
  add(syntax.reasoning_close);
  std::ranges::for_each(markers.turn_ends, add);
  if (form.tools.empty()) return tokens;
  add(markers.open);
  add(markers.close);
  std::ranges::for_each(markers.inner, add);
  return tokens;
}

bool ReplyParser::reads(std::string_view spelling) const {
  if (harmony() && std::ranges::count(kHarmonyMarkers, spelling) == 0) return false;
  return input_.starts_with_marker_token(spelling);
}

bool ReplyParser::ends_turn(std::string_view spelling) const {
  if (harmony()) return spelling == "<|call|>" || spelling == "<|return|>";
  return !spelling.empty() && std::ranges::count(markers_.turn_ends, spelling) > 0;
}

std::vector<ReplyPiece> ReplyParser::push_marker(std::string_view spelling) {
  input_.append(spelling, /*is_markup=*/true);
  run();
  return output_.take();
}

std::vector<ReplyPiece> ReplyParser::push(std::string_view text) {
  input_.append(text);
  run();
  return output_.take();
}

std::vector<ReplyPiece> ReplyParser::finish(bool turn_ended) {
  input_.end(turn_ended);
  if (!turn_ended) cut();
  for (run(); block_ || trial_start_; run()) {
    if (block_) {
      read_block(&CallBlock::close);
    } else {
      end_trial(true);
    }
  }
  output_.finish();
  return output_.take();
}

/// In a call or a header, what is still unread is the start of a marker, an escape or a closing quote.
void ReplyParser::cut() {
  no_calls_before_ = input_.size();
  if (trial_start_) return end_trial(false);
  if (block_ && block_->calls() == 0) {
    input_.seek(block_start_);
    input_.eat(markers_.open);
  } else if (block_ || header_.found() || (harmony() && input_.at("<|"))) {
    if (block_) block_->cut();
    input_.seek(input_.size());
  }
  block_.reset();
}

void ReplyParser::run() {
  while (input_.ready()) step();
}

void ReplyParser::step() {
  if (trial_start_ && input_.at(form_->syntax.reasoning_close)) return end_trial(false);
  const bool ends_block = block_ && input_.at_turn_end(0);
  if (input_.waiting()) return;
  if (block_) {
    read_block(ends_block ? &CallBlock::close : &CallBlock::step);
  } else if (state_ == State::header) {
    read_header();
  } else if (state_ == State::reasoning) {
    read_reasoning();
  } else {
    read_answer();
  }
}

void ReplyParser::read_block(void (CallBlock::*read)(ReplyInput&)) {
  try {
    (*block_.*read)(input_);
  } catch (const Error&) {
    // What nests too deep is no call, unless the caller has already been told of it.
    if (trial_start_) return end_trial(false);
    if (block_->calls() > 0) throw;
    return end_block();
  }
  if (block_->ended()) end_block();
}

void ReplyParser::enter(State state, size_t place) {
  if (state_ == State::reasoning) reasoning_.back().end = place;
  if (state == State::reasoning) reasoning_.push_back({place, std::numeric_limits<size_t>::max()});
  state_ = state;
}

void ReplyParser::read_header() {
  header_.step(input_);
  if (!header_.ended()) return;
  const HarmonyHeader header = std::exchange(header_, {});
  if (header.found()) output_.mark();
  constexpr std::string_view prefix = "functions.";
  std::string_view name = header.recipient();
  const bool is_function =
      name.starts_with(prefix) || std::any_of(form_->tools.begin(), form_->tools.end(),
                                              [&](const Tool& tool) { return tool.name == name; });
  if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  if (is_function && may_call() && is_tool_name(name)) {
    block_.emplace(site_for(output_), /*parallel=*/false, name);
  }
  // A message to a tool that nobody offered, such as the browser, is part of the model's own work.
  const bool is_reasoning = !block_ && (header.is_analysis() || !header.recipient().empty());
  enter(is_reasoning ? State::reasoning : State::answer, input_.place());
}

bool ReplyParser::eat_message_end() {
  if (!harmony()) return false;
  const size_t place = input_.place();
  if (input_.eat("<|call|>") || input_.eat("<|return|>")) {
    turn_ended_ = true;
  } else if (!input_.eat("<|end|>") && !input_.at("<|start|>") && !input_.at("<|channel|>")) {
    return input_.eat("<|message|>") || input_.eat("<|constrain|>");
  }
  enter(State::header, place);
  return true;
}

bool ReplyParser::eat_turn_end() {
  const bool ends = input_.eat(markers_.turn_ends[0]) || input_.eat(markers_.turn_ends[1]);
  turn_ended_ = turn_ended_ || ends;
  return ends;
}

bool ReplyParser::eat_reasoning_open() {
  const std::string& open = form_->syntax.reasoning_open;
  return input_.eat(open) || (open.starts_with(kGemmaChannel) && input_.eat(kGemmaChannel));
}

void ReplyParser::read_reasoning() {
  const size_t place = input_.place();
  if (eat_message_end() || eat_turn_end() || open_block()) return;
  if (trial_start_) {
    if (is_one_of(input_.front(), kSpaces)) return input_.skip(1);
    if (!input_.waiting()) end_trial(false);
  } else if (input_.eat(form_->syntax.reasoning_close)) {
    output_.mark();
    enter(State::answer, place);
  } else if ((output_.has_reasoning() || !eat_reasoning_open()) && !input_.waiting()) {
    output_.reasoning(input_.take());
  }
}

void ReplyParser::read_answer() {
  if (!in_string_) {
    if (eat_message_end() || eat_turn_end() || open_block()) return;
    // After the answer has begun, `<think>` is a word in it. Gemma's markers never are.
    if (!harmony() && (!output_.has_text() || form_->syntax.reasoning_open.starts_with(kGemmaChannel))) {
      if (eat_reasoning_open()) {
        output_.mark();
        return enter(State::reasoning, input_.place());
      }
      if (input_.eat(form_->syntax.reasoning_close)) return output_.mark();
    }
    if (input_.waiting()) return;
  }
  const char byte = input_.take();
  if (form_->json_answer && byte == '"' && !escaped_) in_string_ = !in_string_;
  escaped_ = in_string_ && byte == '\\' && !escaped_;
  output_.text(byte);
}

bool ReplyParser::may_call() const {
  return !form_->tools.empty() && (form_->parallel_calls || (calls_ == 0 && !trial_start_));
}

CallSite ReplyParser::site_for(ReplyOutput& output) {
  return {form_->syntax.calls, form_->tools, &schemas_, &output, markers_.close};
}

bool ReplyParser::open_block() {
  const size_t place = input_.place();
  if (!may_call() || harmony() || place < no_calls_before_) return false;
  const bool in_reasoning = state_ == State::reasoning;
  const bool is_llama = form_->syntax.calls == CallSyntax::llama3;
  CallSite site = site_for(in_reasoning ? trial_output_ : output_);
  site.after_marker = input_.eat(markers_.open);
  if (!site.after_marker) {
    // Llama writes no marker, and small models forget theirs.
    const bool may_be_bare = !in_reasoning && !output_.has_text() && (is_llama || !form_->json_answer);
    if (!input_.at("<function=") && !(may_be_bare && (input_.at_one_of("{[") || input_.at("```"))))
      return false;
    if (input_.follows(markers_.open)) return false;  // The marker was quoted, and so is its call.
  }
  if (in_reasoning || !site.after_marker) {
    const bool is_checked =
        is_llama && (input_.at(R"({"name")") || input_.at(R"({"type": "function", "name")"));
    if (input_.waiting()) {
      input_.seek(place);
      return false;
    }
    site.proof = is_checked ? CallSite::Proof::offered : CallSite::Proof::offered_lax;
  }
  if (in_reasoning && !trial_start_) trial_start_ = place;
  block_start_ = place;
  block_.emplace(site, form_->parallel_calls);
  return true;
}

void ReplyParser::end_block() {
  const int calls = block_->calls();
  const bool complete = block_->complete();
  no_calls_before_ = std::max(no_calls_before_, block_->tried());
  block_.reset();
  if (trial_start_) {
    if (calls == 0 || !complete) end_trial(false);
    return;
  }
  calls_ += calls;
  if (calls > 0) return;
  no_calls_before_ = std::max(input_.place(), block_start_ + 1);
  input_.seek(block_start_);
  if (!is_plain_tag(markers_.open)) input_.eat(markers_.open);
}

void ReplyParser::end_trial(bool passed) {
  const size_t start = *std::exchange(trial_start_, std::nullopt);
  block_.reset();
  trial_output_.take();
  if (passed) {
    enter(State::answer, start);
  } else {
    no_calls_before_ = std::max({no_calls_before_, input_.place(), start + 1});
  }
  input_.seek(start);
}

}  // namespace ingot
