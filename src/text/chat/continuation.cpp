#include "text/chat/continuation.hpp"

#include <algorithm>

#include "text/chat/inline_reasoning.hpp"
#include "text/chat/thinking.hpp"

namespace ingot {
namespace {

bool is_text_answer(const jinja::Value& message) {
  return role_of(message) == "assistant" && calls_of(message).empty() && !has_image(content_of(message));
}

std::string_view after_line_breaks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

/// Moves reasoning that stands between these markers out of the answer.
bool split_reasoning(Continuation& begun, std::string_view open, std::string_view close) {
  const std::string whole = begun.answer;
  if (inline_reasoning_bytes(whole, open, close, !begun.reasoning.empty()) == 0) return false;
  std::string_view text = whole;
  const size_t first = std::min(text.find_first_not_of(" \n"), text.size());
  const bool opens = text.substr(first).starts_with(open);
  if (opens) text.remove_prefix(first + open.size());
  const size_t end = text.find(close);
  begun.in_reasoning = opens && end == std::string_view::npos;
  // Some clients send the same reasoning both ways.
  const std::string_view thoughts = after_line_breaks(text.substr(0, end));
  if (thoughts.find(begun.reasoning) != std::string_view::npos) begun.reasoning.clear();
  begun.reasoning += (begun.reasoning.empty() ? "" : "\n\n") + std::string(thoughts);
  begun.answer = begun.in_reasoning ? "" : after_line_breaks(text.substr(end + close.size()));
  return true;
}

Continuation read_continuation(const jinja::Value& message, const ChatDialect& dialect) {
  const ReplySyntax& syntax = dialect.syntax;
  Continuation begun{.answer = std::string(join_contents({content_of(message)}, "").text().view())};
  if (!dialect.can_reason()) return begun;
  for (const char* field : kReasoningFields) {
    const jinja::Value& reasoning = message.dict().get(field);
    if (begun.reasoning.empty() && reasoning.is_text()) begun.reasoning = reasoning.text().view();
  }
  if (syntax.reasoning_open.empty()) {
    if (begun.reasoning.empty()) return begun;
    fail(ErrorCode::unsupported,
         "a message with reasoning cannot be continued, as this model's markers for reasoning are unknown");
  }
  // Harmony's markers end a message, so they are never text's to write.
  const bool is_split = (syntax.calls != CallSyntax::harmony &&
                         split_reasoning(begun, syntax.reasoning_open, syntax.reasoning_close)) ||
                        split_reasoning(begun, "<think>", "</think>");
  if (!is_split) begun.in_reasoning = begun.answer.empty() && !begun.reasoning.empty();
  if (!begun.in_reasoning) begun.reasoning.erase(begun.reasoning.find_last_not_of('\n') + 1);
  return begun;
}

/// Removes the reasoning that the template has opened at the end of the prompt, or has left empty there.
void remove_empty_reasoning(jinja::Rendering& prompt, const ReplySyntax& syntax) {
  const size_t at = prompt.text.rfind(syntax.reasoning_open);
  if (at == std::string::npos || !covers(prompt.trusted, {at, at + syntax.reasoning_open.size()})) return;
  std::string rest = prompt.text.substr(at + syntax.reasoning_open.size());
  std::erase_if(rest, [](char byte) { return byte == ' ' || byte == '\n'; });
  if (!rest.empty() && rest != syntax.reasoning_close) return;
  shorten(prompt, at);
}

}  // namespace

std::optional<Continuation> take_continuation(ChatRequest& request, const ChatDialect& dialect) {
  const auto variable = request.variables.find("continue_final_message");
  if (variable == request.variables.end() || !variable->second.truthy()) return std::nullopt;
  const jinja::Value last = request.messages.back();
  if (request.messages.size() < 2 || !is_text_answer(last)) {
    jinja::refuse("continue_final_message needs a chat that ends with the assistant's answer, in text alone");
  }
  Continuation begun = read_continuation(last, dialect);
  request.messages.pop_back();
  // Where turns must alternate, the answers before it are part of the same turn.
  while (!dialect.turns.repeated_roles && request.messages.size() > 1 &&
         is_text_answer(request.messages.back())) {
    const std::string earlier = read_continuation(request.messages.back(), dialect).answer;
    if (!earlier.empty() && begun.in_reasoning) break;
    if (!earlier.empty()) begun.answer = earlier + std::string(kParagraph) + begun.answer;
    request.messages.pop_back();
  }
  // Clients turn this off, as transformers wants. Here it is what writes the message's header.
  request.variables.erase("add_generation_prompt");
  request.variables.erase("enable_thinking");
  request.variables.erase(dialect.thinking_switch);
  std::string& effort = request.reasoning_effort;
  const bool names_level = !effort.empty() && effort != "none" && effort != "on";
  if (begun.in_reasoning || !begun.reasoning.empty()) {
    if (!names_level) effort = "on";
  } else if (names_level) {
    jinja::refuse("continue_final_message leaves no room to reason, but reasoning_effort is '{}'", effort);
  } else {
    effort = "none";
  }
  return begun;
}

ReplyStart write_continuation(const Continuation& begun, const ChatDialect& dialect,
                              jinja::Rendering& prompt) {
  if (begun.in_reasoning || !begun.reasoning.empty()) {
    remove_empty_reasoning(prompt, dialect.syntax);
    append_trusted(prompt, dialect.before_reasoning);
    prompt.text += begun.reasoning;
    if (begun.in_reasoning) return ReplyStart::in_reasoning;
    append_trusted(prompt, dialect.after_reasoning);
  } else if (dialect.syntax.calls == CallSyntax::glm45 && !prompt.text.ends_with('\n')) {
    append_trusted(prompt, "\n");  // Its answer starts on a new line.
  }
  if (dialect.syntax.calls == CallSyntax::harmony) append_trusted(prompt, "<|channel|>final<|message|>");
  prompt.text += begun.answer;
  return ReplyStart::answer;
}

}  // namespace ingot
