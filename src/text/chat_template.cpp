#include "text/chat_template.hpp"

#include <cstdlib>
#include <set>

#include "text/jinja/evaluator.hpp"
#include "text/jinja/parser.hpp"

namespace ingot {
namespace {

jinja::Dict make_variables(const ChatRequest& request, const ChatDialect& dialect,
                           const jinja::Dict& special_tokens) {
  jinja::Dict variables = special_tokens.copy();
  variables.set("messages", prepare_messages(request, dialect));
  variables.set("tools", request.tools);
  variables.set("documents", jinja::None());
  variables.set("add_generation_prompt", true);
  for (const auto& [name, value] : request.variables) variables.set(jinja::make_text(name), value);
  return variables;
}

/// Finds a template's dialect by rendering small conversations. Reading its syntax tree would not do:
/// content reaches the loop over its parts through macros, variables and filters.
class DialectProbe {
 public:
  DialectProbe(const jinja::Node& root, const jinja::Dict& special_tokens)
      : root_(root), special_tokens_(special_tokens) {}

  ChatDialect run() {
    for (const std::string_view role : {"user", "system", "developer", "assistant"}) probe_content(role);
    if (!shows("tool", {})) {
      dialect_.parsed_arguments = false;
      dialect_.parsed_arguments = !shows("tool", {});
    }
    probe_content("tool");
    dialect_.developer_role = shows("developer", dialect_.roles["developer"]);
    return dialect_;
  }

 private:
  void probe_content(std::string_view role) {
    const bool parts = shows(role, {.text = false, .parts = true});
    dialect_.roles[std::string(role)] = {.text = !parts || shows(role, {}), .parts = parts};
  }

  /// Whether the text of a message comes out when it is given in this form, and not inside a printed list.
  bool shows(std::string_view role, const ContentForms& forms) const {
    ChatDialect trial = dialect_;
    trial.roles[std::string(role)] = forms;
    try {
      const auto variables = make_variables(conversation(role), trial, special_tokens_);
      const std::string prompt = jinja::render(root_, variables, {.steps = 1'000'000});
      const auto has = [&](std::string_view part) { return prompt.find(part) != std::string::npos; };
      return has("PROBE") && !has("'text': 'PROBE'") && !has(R"("text": "PROBE")");
    } catch (const Error&) {
      return false;
    }
  }

  static ChatRequest conversation(std::string_view role) {
    ChatRequest request;
    if (role == "tool") {
      // Mistral's templates insist on ids of nine characters.
      return ChatRequest::from_json(R"({
        "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters":
          {"type": "object", "properties": {"a": {"type": "string", "description": "d"}}, "required": ["a"]}}}],
        "messages": [
          {"role": "user", "content": "u"},
          {"role": "assistant", "content": "", "tool_calls":
            [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": "{\"a\": \"b\"}"}}]},
          {"role": "tool", "tool_call_id": "123456789", "name": "f", "content": "PROBE"}]})");
    }
    if (role == "assistant") request.add("user", "u");
    request.add(role, "PROBE");
    if (role != "user") request.add("user", "u");
    return request;
  }

  const jinja::Node& root_;
  const jinja::Dict& special_tokens_;
  ChatDialect dialect_;
};

/// Most templates skip a message whose role they do not know, such as a misspelt one, without a word.
void check_other_roles(const jinja::Node& root, const ChatRequest& request, const ChatDialect& dialect,
                       const jinja::Dict& special_tokens) {
  constexpr std::string_view mark = "PROBE_OF_A_ROLE";
  ChatRequest marked = request;
  std::vector<size_t> others;
  for (size_t i = 0; i < request.messages.size(); ++i) {
    const jinja::Dict& message = request.messages[i].dict();
    if (dialect.roles.contains(message.get("role").text().view())) continue;
    jinja::Dict copy = message.copy();
    copy.set("content", jinja::make_text(fmt::format("{}{};", mark, i)));
    marked.messages[i] = std::move(copy);
    others.push_back(i);
  }
  if (others.empty()) return;
  const std::string prompt = jinja::render(root, make_variables(marked, dialect, special_tokens));
  std::set<size_t> shown;
  for (size_t at = prompt.find(mark); at != std::string::npos; at = prompt.find(mark, at + 1)) {
    shown.insert(std::strtoull(prompt.c_str() + at + mark.size(), nullptr, 10));
  }
  for (const size_t i : others) {
    if (shown.contains(i)) continue;
    fail(ErrorCode::invalid_argument,
         "messages[{}] has the role '{}', which this model's chat template would drop", i,
         request.messages[i].dict().get("role").text().view());
  }
}

}  // namespace

ChatRenderer::ChatRenderer(const std::filesystem::path& folder)
    : special_tokens_(read_special_tokens(folder)) {
  const auto source = read_chat_source(folder, "default");
  if (!source) {
    fail(ErrorCode::not_found,
         "{} has no chat template in chat_template.jinja, chat_template.json or tokenizer_config.json",
         folder.string());
  }
  default_ = compile(*source);
  if (const auto for_tools = read_chat_source(folder, "tool_use")) tool_use_ = compile(*for_tools);
}

ChatRenderer::Template ChatRenderer::compile(const ChatSource& source) const {
  Template result;
  try {
    result.root = jinja::parse(source.text);
  } catch (const Error& error) {
    fail(error.code(), "the chat template in {}: {}", source.file.string(), error.what());
  }
  result.dialect = DialectProbe(result.root, special_tokens_).run();
  return result;
}

std::string ChatRenderer::render(const ChatRequest& request) const {
  if (request.messages.empty()) fail(ErrorCode::invalid_argument, "the chat has no messages");
  const Template& chosen = tool_use_ && request.tools.truthy() ? *tool_use_ : default_;
  std::string prompt = jinja::render(chosen.root, make_variables(request, chosen.dialect, special_tokens_));
  check_other_roles(chosen.root, request, chosen.dialect, special_tokens_);
  return prompt;
}

}  // namespace ingot
