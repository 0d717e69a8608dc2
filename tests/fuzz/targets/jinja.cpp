// An input is a template and a JSON object: its variables, or a chat request if it has `messages`. With no
// template, the request goes through templates of several dialects.
#include <array>
#include <optional>

#include "fuzz/sections.hpp"
#include "fuzz/target.hpp"
#include "text/chat/json.hpp"
#include "text/chat/template.hpp"
#include "text/jinja/parser.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr jinja::Limits kLimits{.steps = 200'000, .memory_bytes = 4 << 20};
/// The seeds have this in their variables alone.
constexpr std::string_view kTaint = "\u00A7";

constexpr std::array<std::string_view, 5> kTemplates{
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}",
    // Parts and images, and no system role.
    "{% for m in messages if m.role in ['user', 'assistant'] %}<{{ m.role }}>{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endfor %}<think>",
    // One call a message, in channels.
    "{% for t in tools or [] %}{{ t.function.name + t.function.description }}{% endfor %}{{ reasoning_effort "
    "}}"
    "{% for m in messages %}{{ m.content }}<|channel|>analysis<|message|>{{ m.thinking }}"
    "{% if m.tool_calls %}to=functions.{{ m.tool_calls[0].function.name }}<|call|>{% endif %}{% endfor %}",
    // Short ids, and one instruction, which a tool loop loses.
    "{{ tools | tojson }}{% for m in messages %}{% if m.role == 'user' and loop.last %}{{ "
    "messages[0].content }}"
    "{% elif m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
    "{{ m.content if m.role != 'system' }}{% for c in m.tool_calls %}[TOOL_CALLS][{{ c.function | tojson }}]"
    "{{ raise_exception('id') if c.id | length != 9 }}{% endfor %}{% endfor %}",
    // Arguments as a string, and a switch for thinking.
    "{{ tools | tojson }}{% for m in messages %}{{ m.reasoning }}{{ m.content }}{% for c in m.tool_calls %}"
    "<|tool_call>call:{{ c.function.name + c.function.arguments }}{% endfor %}{% endfor %}"
    "{{ '<|channel>thought' if enable_thinking }}",
};

void check_rendering(const jinja::Rendering& rendering, std::string_view source) {
  require(find_invalid_utf8(rendering.text) == npos, "the output is UTF-8");
  const bool writes_taint = source.find(kTaint) != npos || source.find('\\') != npos;
  size_t done = 0;
  for (const Span& span : rendering.trusted) {
    require(done <= span.begin && span.begin < span.end && span.end <= rendering.text.size(),
            "trusted spans are in order");
    require(writes_taint || span.of(rendering.text).find(kTaint) == npos, "no input is trusted");
    done = span.end;
  }
}

void check_chat(const ChatRenderer& renderer, const ChatRequest& request) {
  accepts([&] { require(find_invalid_utf8(renderer.render(request)) == npos, "the prompt is UTF-8"); });
  accepts([&] {
    const ChatPrompt prompt = renderer.make_prompt(request);
    check_rendering(prompt.rendering, renderer.markup());
    for (const size_t index : prompt.images)
      require(index < request.images.size(), "each image is the chat's");
    require(prompt.tools.size() == request.tools.size(), "each tool is listed");
  });
}

void check_request(std::string_view source, const ChatRequest& request) {
  if (!source.empty()) return check_chat(ChatRenderer({.text = std::string(source)}, kLimits), request);
  static const auto renderers = [] {
    std::vector<ChatRenderer> all;
    for (const std::string_view text : kTemplates) all.emplace_back(ChatSource{.text = std::string(text)});
    return all;
  }();
  for (const ChatRenderer& renderer : renderers) check_chat(renderer, request);
}

void check_template(std::string_view source, const jinja::Value& variables) {
  const jinja::Text before = write_json_value(variables);
  require(equal(try_json_value(before.view()), variables), "JSON survives a round trip");
  const jinja::Node root = jinja::parse(source);
  const jinja::Rendering first = render(root, variables.dict(), kLimits);
  check_rendering(first, source);
  require(write_json_value(variables).view() == before.view(), "rendering changes no variable");
  if (source.find("strftime_now") != npos) return;
  require(render(root, variables.dict(), kLimits).text == first.text, "rendering changes no template");
}

void check(std::string_view input) {
  const auto [source, json] = split_sections(input);
  jinja::Value object = try_json_value(json);
  if (!object.is_dict()) object = jinja::Dict();
  try {
    if (object.dict().get("messages").is_undefined()) return check_template(source, object);
    check_request(source, ChatRequest::from_json(json));
  } catch (const Error& error) {
    require(*error.what() != '\0' && find_invalid_utf8(error.what()) == npos, "a refusal says why, in UTF-8");
  }
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::check)
