#include "text/chat/pair_template.hpp"

#include "base/fail.hpp"
#include "text/chat/message.hpp"
#include "text/jinja/evaluator.hpp"
#include "text/jinja/parser.hpp"

namespace ingot {

PairTemplate::PairTemplate(const ChatSource& source, const SpecialTokens& special_tokens) {
  for (const auto& [name, text] : special_tokens)
    variables_.set(jinja::make_text(name), jinja::make_text(text));
  variables_.set("tools", jinja::None());
  variables_.set("documents", jinja::None());
  variables_.set("add_generation_prompt", false);
  try {
    root_ = jinja::parse(source.text);
    const std::string plain = render("", "PROBE_QUERY", "PROBE_DOCUMENT");
    if (plain.find("PROBE_QUERY") == std::string::npos || plain.find("PROBE_DOCUMENT") == std::string::npos) {
      fail(ErrorCode::unsupported,
           "a reranker's must write the messages with the roles 'query' and 'document', and this one drops "
           "them; "
           "copy in that of the original reranker");
    }
  } catch (const Error& error) {
    fail(ErrorCode::unsupported, "the chat template in {}: {}", source.origin, error.what());
  }
  try {
    shows_instruction_ = render("PROBE_INSTRUCTION", "a", "b").find("PROBE_INSTRUCTION") != std::string::npos;
  } catch (const Error&) {
    shows_instruction_ = false;  // It refuses a system message.
  }
}

std::string PairTemplate::render(std::string_view instruction, std::string_view query,
                                 std::string_view document) const {
  jinja::List messages;
  if (!instruction.empty()) messages.add(make_message("system", jinja::make_text(instruction)));
  messages.add(make_message("query", jinja::make_text(query)));
  messages.add(make_message("document", jinja::make_text(document)));
  jinja::Dict variables = variables_.copy();
  variables.set("messages", std::move(messages));
  return jinja::render(root_, variables).text;
}

}  // namespace ingot
