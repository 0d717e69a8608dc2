#include "text/chat/thinking.hpp"

namespace ingot {
namespace {

/// Templates know three levels.
std::string_view nearest_level(std::string_view effort) {
  if (effort == "none" || effort == "minimal") return "low";
  return effort == "xhigh" || effort == "max" ? "high" : effort;
}

}  // namespace

Thinking::Thinking(const ChatRequest& request, const ChatDialect& dialect, bool any_switch)
    : dialect_(dialect), effort_(request.reasoning_effort), on_(dialect.thinks_by_default) {
  if (!effort_.empty()) {
    on_ = effort_ != "none";
    asked_ = true;
    if (on_ && !dialect.can_reason()) {
      fail(ErrorCode::unsupported,
           "reasoning_effort is '{}', but this model does not reason: leave it out, or use 'none'", effort_);
    }
  }
  auto variable = request.variables.find(dialect.thinking_switch);
  if (variable == request.variables.end() && any_switch) variable = request.variables.find("enable_thinking");
  if (variable == request.variables.end()) return;
  if (asked_ && on_ != variable->second.truthy()) {
    fail(ErrorCode::invalid_argument, "reasoning_effort '{}' contradicts the template variable '{}'", effort_,
         variable->first);
  }
  on_ = variable->second.truthy();
  asked_ = true;
}

void Thinking::set_variables(jinja::Dict& variables) const {
  if (!asked_) return;
  if (!dialect_.thinking_switch.empty()) variables.set(dialect_.thinking_switch.c_str(), on_);
  if (!dialect_.effort_levels || (on_ && effort_.empty())) return;
  variables.set("reasoning_effort", jinja::make_text(nearest_level(on_ ? effort_ : "none")));
}

ReplyStart Thinking::finish_prompt(jinja::Rendering& prompt) const {
  const std::string& open = dialect_.syntax.reasoning_open;
  const std::string& close = dialect_.syntax.reasoning_close;
  const size_t end = prompt.text.find_last_not_of(" \n") + 1;
  const auto ends_with = [&](std::string_view marker) {
    return std::string_view(prompt.text).substr(0, end).ends_with(marker) &&
           covers(prompt.trusted, {end - marker.size(), end});
  };
  if (open.empty() || ends_with(close)) return ReplyStart::answer;
  if (ends_with(open)) {
    if (on_ || !asked_) return ReplyStart::in_reasoning;
    append_trusted(prompt, "\n" + close + "\n\n");
  } else if (on_) {
    return ReplyStart::before_reasoning;
  } else if (dialect_.thinking_switch.empty()) {
    const bool harmony = dialect_.syntax.calls == CallSyntax::harmony;
    append_trusted(prompt, harmony ? open + close + "<|start|>assistant" : open + "\n\n" + close + "\n\n");
  }
  return ReplyStart::answer;
}

void append_trusted(jinja::Rendering& prompt, std::string_view text) {
  prompt.trusted.push_back({prompt.text.size(), prompt.text.size() + text.size()});
  prompt.text += text;
}

}  // namespace ingot
