#include "text/chat/thinking.hpp"

#include <algorithm>
#include <cstdlib>

namespace ingot {
namespace {

bool is_level(std::string_view word) {
  return std::ranges::find(kEffortLevels, word) != kEffortLevels.end();
}

/// Of the template's `levels`, the nearest that reasons. Of two as near, the higher.
std::string_view nearest_level(std::string_view wanted, const std::vector<std::string_view>& levels) {
  const auto distance = [&](std::string_view level) {
    if (level == "none") return std::ssize(kEffortLevels);
    return std::abs(std::ranges::find(kEffortLevels, level) - std::ranges::find(kEffortLevels, wanted));
  };
  return *std::ranges::min_element(levels.rbegin(), levels.rend(), {}, distance);
}

}  // namespace

Thinking::Thinking(const ChatRequest& request, const ChatDialect& dialect, bool for_model)
    : dialect_(dialect), on_(dialect.thinks_by_default) {
  const auto variable = [&](std::string_view name) {
    const auto found = request.variables.find(name);
    return found == request.variables.end() ? nullptr : &found->second;
  };
  const std::string& effort = request.reasoning_effort;
  if (!effort.empty()) {
    on_ = effort != "none";
    asked_ = true;
    if (is_level(effort)) level_ = effort;
    if (on_ && !dialect.can_reason()) {
      fail(ErrorCode::unsupported,
           "reasoning_effort is '{}', but this model does not reason: leave it out, or use 'none'", effort);
    }
  }
  std::string_view name = dialect.thinking_switch;
  if (variable(name) == nullptr && for_model) name = "enable_thinking";
  if (const jinja::Value* on = variable(name)) {
    if (asked_ && on_ != on->truthy())
      fail(ErrorCode::invalid_argument, "reasoning_effort '{}' contradicts the template variable '{}'",
           effort, name);
    on_ = on->truthy();
    asked_ = true;
  }
  if (const jinja::Value* level = variable("reasoning_effort")) {
    keeps_variable_ =
        !for_model || !dialect.refuses_other_efforts || !level->is_text() || !is_level(level->text().view());
    if (!keeps_variable_) {
      level_ = level->text().view();
      if (!asked_) on_ = level_ != "none";
      asked_ = true;
    }
  }
  if (const jinja::Value* opens = variable("add_generation_prompt")) opens_reply_ = opens->truthy();
}

void Thinking::set_variables(jinja::Dict& variables) const {
  if (!asked_) return;
  const char* name = dialect_.thinking_switch.c_str();
  const bool has_switch = !dialect_.thinking_switch.empty();
  if (has_switch && variables.get(name).is_undefined()) variables.set(name, on_);
  if (dialect_.efforts.empty() || keeps_variable_) return;
  std::string_view level = dialect_.efforts.front();
  if (on_) {
    // The model's own level stays, unless that is not to reason.
    if (level_.empty() && (has_switch || dialect_.thinks_by_default || level != "none")) return;
    level = nearest_level(level_.empty() ? "medium" : level_, dialect_.efforts);
  }
  variables.set("reasoning_effort", jinja::make_text(level));
}

ReplyStart Thinking::finish_prompt(jinja::Rendering& prompt) const {
  const std::string& open = dialect_.syntax.reasoning_open;
  const std::string& close = dialect_.syntax.reasoning_close;
  const size_t end = prompt.text.find_last_not_of(" \n") + 1;
  const auto ends_with = [&](std::string_view marker) {
    return std::string_view(prompt.text).substr(0, end).ends_with(marker) &&
           covers(prompt.trusted, {end - marker.size(), end});
  };
  if (open.empty()) return ReplyStart::answer;
  if (ends_with(close))
    return dialect_.syntax.calls == CallSyntax::glm45 ? ReplyStart::after_reasoning : ReplyStart::answer;
  if (ends_with(open)) {
    if (on_ || !asked_) return ReplyStart::in_reasoning;
    if (dialect_.closes_reasoning_at_once) shorten(prompt, end);
    append_trusted(prompt, dialect_.closes_reasoning_at_once ? close : "\n" + close + "\n\n");
  } else if (on_) {
    return ReplyStart::before_reasoning;
  } else if (opens_reply_ && !dialect_.can_stop_reasoning()) {
    append_trusted(prompt, dialect_.before_reasoning + dialect_.after_reasoning);
  }
  return ReplyStart::answer;
}

void append_trusted(jinja::Rendering& prompt, std::string_view text) {
  prompt.trusted.push_back({prompt.text.size(), prompt.text.size() + text.size()});
  prompt.text += text;
}

void shorten(jinja::Rendering& prompt, size_t bytes) {
  prompt.text.resize(bytes);
  std::erase_if(prompt.trusted, [&](const Span& span) { return span.begin >= bytes; });
  if (!prompt.trusted.empty()) prompt.trusted.back().end = std::min(prompt.trusted.back().end, bytes);
}

}  // namespace ingot
