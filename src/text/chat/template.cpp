#include "text/chat/template.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "text/chat/adapt.hpp"
#include "text/chat/continuation.hpp"
#include "text/chat/fit.hpp"
#include "text/chat/image_margins.hpp"
#include "text/chat/inline_reasoning.hpp"
#include "text/chat/thinking.hpp"
#include "text/jinja/parser.hpp"

namespace ingot {
namespace {

using jinja::Value;

/// A template, with what it needs to render any chat.
struct Job {
  const jinja::Node& root;
  const ChatDialect& dialect;
  const jinja::Dict& special_tokens;
  bool for_model = false;
  jinja::Limits limits;

  /// Appends the index of each image to `images`, in the order of the messages.
  jinja::Rendering render(const ChatRequest& request, std::vector<size_t>& images) const {
    // Preparing the messages parses their calls' arguments, so it is held to the limits too.
    const jinja::Budget preparation(limits);
    Messages messages = place_instructions(adapt_messages(request.messages, dialect, for_model), dialect);
    std::vector<Value> tools = request.tools;
    if (for_model) fit_chat(messages, tools, dialect);
    jinja::Dict variables = special_tokens.copy();
    variables.set("messages", adapt_contents(place_result_images(messages, dialect), dialect, images));
    variables.set("tools", tools.empty() ? Value(jinja::None()) : jinja::List(tools));
    variables.set("documents", jinja::None());
    variables.set("add_generation_prompt", true);
    for (const auto& [name, value] : request.variables) variables.set(jinja::make_text(name), value);
    Thinking(request, dialect, for_model).set_variables(variables);
    jinja::Rendering rendering = jinja::render(root, variables, limits);
    if (for_model) restore_quoted_markers(rendering.text, dialect.syntax);
    return rendering;
  }

  std::string text(const ChatRequest& request) const {
    std::vector<size_t> images;
    return render(request, images).text;
  }
};

// A numbered mark stands in for a message or an image, to see whether and where the template writes it.
constexpr std::string_view kMark = "PROBE_7F3A_";

Value make_mark(size_t number) {
  return jinja::make_text(fmt::format("{}{};", kMark, number));
}

std::vector<size_t> find_marks(const std::string& prompt) {
  std::vector<size_t> numbers;
  for (size_t at = prompt.find(kMark); at != std::string::npos; at = prompt.find(kMark, at + 1)) {
    numbers.push_back(std::strtoull(prompt.c_str() + at + kMark.size(), nullptr, 10));
  }
  return numbers;
}

/// Most templates skip, without a word, a message whose role they do not know, such as a misspelt one. Some
/// skip a result that follows no call.
void check_strays(const Job& job, const ChatRequest& request) {
  ChatRequest marked = request;
  std::vector<size_t> strays;
  bool after_call = false;
  for (size_t i = 0; i < request.messages.size(); ++i) {
    const Value& message = request.messages[i];
    const std::string_view role = role_of(message);
    if (role != "tool") after_call = !calls_of(message).empty();
    if (role == "tool" ? after_call : job.dialect.roles.contains(role)) continue;
    marked.messages[i] = with_member(message, "content", make_mark(i));
    strays.push_back(i);
  }
  if (strays.empty()) return;
  const std::vector<size_t> marks = find_marks(job.text(marked));
  const std::set<size_t> shown(marks.begin(), marks.end());
  for (const size_t i : strays) {
    if (shown.contains(i)) continue;
    const std::string_view role = role_of(request.messages[i]);
    fail(ErrorCode::invalid_argument,
         "messages[{}] has the role '{}', which this model's chat template would drop there{}", i, role,
         role == "tool" ? ", since no call comes before it" : "");
  }
}

/// Puts `images` in the order in which the template writes them, which need not be that of the messages.
void order_images(const Job& job, ChatRequest request, std::vector<size_t>& images) {
  for (Value& message : request.messages) {
    if (!has_image(content_of(message))) continue;
    jinja::List parts;
    for (const Value& part : content_of(message).list()) {
      if (!is_image(part)) continue;
      parts.add(part);
      parts.add(make_text_part(make_mark(part.dict().get("index").integer())));
    }
    message = with_member(message, "content", std::move(parts));
  }
  const std::vector<size_t> written = find_marks(job.text(request));
  // A template that drops an image is found out when the placeholders are counted.
  if (std::multiset(written.begin(), written.end()) == std::multiset(images.begin(), images.end()))
    images = written;
}

}  // namespace

ChatRenderer::ChatRenderer(const Checkpoint& checkpoint) {
  for (const auto& [name, text] : checkpoint.special_tokens()) {
    special_tokens_.set(jinja::make_text(name), jinja::Text::trusted(text));
    if (name == "boi_token" && !text.empty()) image_start_ = text;
  }
  const ChatSources sources = checkpoint.chat_templates();
  default_ = compile(sources.main);
  if (sources.tool_use) tool_use_ = compile(*sources.tool_use);
}

ChatRenderer::ChatRenderer(const ChatSource& source, const jinja::Limits& limits) : limits_(limits) {
  default_ = compile(source);
}

ChatRenderer::Template ChatRenderer::compile(const ChatSource& source) {
  Template result;
  try {
    result.root = jinja::parse(source.text);
  } catch (const Error& error) {
    fail(error.code(), "the chat template in {}: {}", source.origin, error.what());
  }
  const jinja::Limits trial_limits{.steps = limits_.steps / 100, .memory_bytes = limits_.memory_bytes};
  result.dialect = probe_dialect(source.text, [&](const ChatRequest& request, const ChatDialect& trial) {
    return Job{result.root, trial, special_tokens_, false, trial_limits}.text(request);
  });
  markup_ += source.text;
  return result;
}

std::string ChatRenderer::render(const ChatRequest& request) const {
  return render(request, /*for_model=*/false).rendering.text;
}

ChatPrompt ChatRenderer::make_prompt(const ChatRequest& request) const {
  return render(request, /*for_model=*/true);
}

ChatPrompt ChatRenderer::render(ChatRequest request, bool for_model) const {
  if (request.messages.empty()) fail(ErrorCode::invalid_argument, "the chat has no messages");
  const Template& chosen = tool_use_ && !request.tools.empty() ? *tool_use_ : default_;
  const Job job{chosen.root, chosen.dialect, special_tokens_, for_model, limits_};
  const std::optional<Continuation> begun = take_continuation(request, chosen.dialect);

  ChatPrompt prompt{.syntax = chosen.dialect.syntax, .continues_message = begun.has_value()};
  if (for_model) prompt.tools = request.list_tools();
  prompt.rendering = job.render(request, prompt.images);
  check_strays(job, request);
  if (for_model && !prompt.images.empty())
    prompt.rendering = with_image_margins(prompt.rendering, image_start_);
  if (for_model && prompt.images.size() > 1) order_images(job, request, prompt.images);
  prompt.syntax.start = Thinking(request, chosen.dialect, for_model).finish_prompt(prompt.rendering);
  if (begun) prompt.syntax.start = write_continuation(*begun, chosen.dialect, prompt.rendering);
  return prompt;
}

}  // namespace ingot
