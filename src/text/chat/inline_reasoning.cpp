#include "text/chat/inline_reasoning.hpp"

#include <algorithm>
#include <vector>

#include "text/jinja/strings.hpp"

namespace ingot {
namespace {

/// What templates look for: of Gemma's `<|channel>thought`, the tag alone. Harmony's cut nothing.
std::vector<std::string_view> reasoning_tags(const ReplySyntax& syntax) {
  if (syntax.reasoning_open.empty() || syntax.calls == CallSyntax::harmony) return {};
  const std::string_view open = syntax.reasoning_open;
  return {open.substr(0, std::min(open.find('>'), open.size() - 1) + 1), syntax.reasoning_close};
}

/// DEL takes the place of the first byte, since neither trimming nor JSON changes it.
std::string disguise_of(std::string_view tag) {
  return '\x7F' + std::string(tag.substr(1));
}

}  // namespace

size_t inline_reasoning_bytes(std::string_view text, std::string_view open, std::string_view close,
                              bool has_other_reasoning) {
  const bool opens = text.substr(std::min(text.find_first_not_of(" \n"), text.size())).starts_with(open);
  const size_t at = text.find(close);
  if (at == std::string_view::npos) return opens ? text.size() : 0;
  const size_t end = at + close.size();
  const bool borders_line = at == 0 || text[at - 1] == '\n' || text.substr(end).starts_with('\n');
  return opens || (borders_line && !has_other_reasoning && text.find(open) > at) ? end : 0;
}

jinja::Text hide_quoted_markers(jinja::Text text, const ReplySyntax& syntax) {
  for (const std::string_view tag : reasoning_tags(syntax)) {
    if (text.view().find(tag) != std::string_view::npos)
      text = replace(text, jinja::Text(std::string(tag)), jinja::Text(disguise_of(tag)), -1);
  }
  return text;
}

void restore_quoted_markers(std::string& prompt, const ReplySyntax& syntax) {
  for (const std::string_view tag : reasoning_tags(syntax)) {
    const std::string disguise = disguise_of(tag);
    for (size_t at = prompt.find(disguise); at != std::string::npos; at = prompt.find(disguise, at + 1))
      prompt[at] = tag.front();
  }
}

}  // namespace ingot
