#include "text/chat/dialect.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "text/reply/call_markers.hpp"

namespace ingot {
namespace {

using Render = std::function<std::string(const ChatRequest&, const ChatDialect&)>;

/// Mistral's templates insist on nine characters.
constexpr std::string_view kCallId = "123456789";
constexpr std::string_view kArguments = R"({"key": "value"})";

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  return text;
}

ChatRequest chat_of(std::initializer_list<std::pair<std::string_view, std::string_view>> messages) {
  ChatRequest request;
  for (const auto& [role, text] : messages) request.add(role, text);
  return request;
}

/// Adds a question, and a call with its result for each of the tools `called`.
ChatRequest tool_loop(ChatRequest request = {}, std::initializer_list<std::string_view> called = {"called"},
                      std::string_view id = kCallId) {
  request.add_tool({"offered", "d", R"({"type": "object", "required": ["key"],
                                        "properties": {"key": {"type": "string", "description": "d"}}})"});
  request.add("user", "u");
  std::vector<ToolCall> calls;
  for (const std::string_view name : called)
    calls.push_back({std::string(id), std::string(name), std::string(kArguments)});
  if (!calls.empty()) request.add_reply("", "", calls);
  for (const ToolCall& call : calls) request.add_tool_result(call.id, "RESULT");
  return request;
}

/// A short chat in which this role has a message with this content.
ChatRequest chat_with(std::string_view role, const jinja::Value& content) {
  ChatRequest request = role == "tool" ? tool_loop() : ChatRequest();
  if (role == "assistant") request.add("user", "u");
  if (role != "tool") request.add(role, "");
  request.messages.back() = with_member(request.messages.back(), "content", content);
  if (role != "user" && role != "tool") request.add("user", "u");
  return request;
}

CallSyntax recognize_call(const std::string& prompt) {
  constexpr auto kCalls = std::to_array<std::pair<std::string_view, CallSyntax>>({
      {R"(<tool_call>{"name":"called","arguments":{)", CallSyntax::hermes},
      {R"(<tool_call>{"arguments":{"key":"value"},"name":"called")", CallSyntax::hermes},
      {"<tool_call><function=called><parameter=key>", CallSyntax::qwen_xml},
      {"to=functions.called<|", CallSyntax::harmony},
      {"<|tool_call>call:called{", CallSyntax::gemma4},
      {R"(>{"name":"called","parameters":{)", CallSyntax::llama3},
      {R"([TOOL_CALLS][{"name":"called","arguments":{)", CallSyntax::mistral},
      {"[TOOL_CALLS]called[ARGS]{", CallSyntax::mistral_args},
      {"[TOOL_CALLS]called[CALL_ID]123456789[ARGS]{", CallSyntax::mistral_args},
      {"<tool_call>called<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>", CallSyntax::glm47},
      {"<|tool_call_start|>[called(key=", CallSyntax::lfm2},
      {R"(<TOOLCALL>[{"name":"called","arguments":{)", CallSyntax::nemotron},
      {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>called```json{", CallSyntax::deepseek_v3},
      {"<｜tool▁call▁begin｜>called<｜tool▁sep｜>{", CallSyntax::deepseek_v31},
  });
  if (has(prompt, "<tool_call>called\n<arg_key>key</arg_key>\n<arg_value>value<")) return CallSyntax::glm45;
  const std::string dense = without_spaces(prompt);
  for (const auto& [spelling, syntax] : kCalls) {
    if (has(dense, spelling)) return syntax;
  }
  return CallSyntax::none;
}

/// For a template that leaves calls out of the history, from how it writes tools or results.
CallSyntax infer_call(const std::string& prompt, std::string_view source) {
  if (has(without_spaces(prompt), R"(<tool_call>{"name":)")) return CallSyntax::hermes;  // SmolLM3
  if (has(prompt, "List of tools: ") && has(prompt, "<|im_start|>tool\n")) return CallSyntax::lfm2;
  if (has(prompt, "<|tool|>ATTACHED<|/tool|>")) return CallSyntax::phi4;
  // The first DeepSeek-V3. The models distilled from R1 have much the same template, but none of its tokens.
  if (has(prompt, "<｜tool▁output▁begin｜>") && !has(source, "</think>")) return CallSyntax::deepseek_v3;
  return CallSyntax::none;
}

/// From the template's text, since many templates only remove these markers and never write them.
void find_reasoning_markers(std::string_view source, ChatDialect& dialect) {
  // The opening and the closing marker, and what stands inside each and after the last.
  constexpr std::array<std::array<std::string_view, 4>, 4> kMarkers{{
      {"<|channel|>analysis<|message|>", "<|end|>", "", "<|start|>assistant"},
      {"<|channel>thought", "<channel|>", "\n", ""},
      {"[THINK]", "[/THINK]", "", ""},
      {"<think>", "</think>", "\n", "\n\n"},
  }};
  for (const auto& [open, close, inside, after] : kMarkers) {
    if (!has(source, open) && (close == "<|end|>" || !has(source, close))) continue;
    dialect.syntax.reasoning_open = open;
    dialect.syntax.reasoning_close = close;
    dialect.before_reasoning = fmt::format("{}{}", open, inside);
    dialect.after_reasoning = fmt::format("{}{}{}", inside, close, after);
    // These models write no white space inside the markers.
    const CallSyntax calls = dialect.syntax.calls;
    if (is_glm(calls) || calls == CallSyntax::lfm2 || calls == CallSyntax::deepseek_v31) {
      const std::string_view outside = calls == CallSyntax::glm45 ? "\n" : "";
      dialect.before_reasoning = fmt::format("{}{}", outside, open);
      dialect.after_reasoning = fmt::format("{}{}", close, outside);
    }
    return;
  }
}

class DialectProbe {
 public:
  explicit DialectProbe(const Render& render) : render_(render) {}

  ChatDialect run(std::string_view source) {
    for (const std::string_view role : {"user", "system", "developer", "assistant"}) probe_content(role);
    if (!shows(tool_loop(), "RESULT")) {
      dialect_.parsed_arguments = false;
      dialect_.parsed_arguments = !shows(tool_loop(), "RESULT");
    }
    probe_content("tool");
    probe_instructions();
    probe_calls(source);
    probe_turns();
    probe_schemas();
    find_reasoning_markers(source, dialect_);
    probe_thinking();
    probe_efforts(source);
    return dialect_;
  }

 private:
  /// Empty if the template refuses.
  std::string render(const ChatRequest& request) const {
    try {
      return render_(request, dialect_);
    } catch (const Error&) {
      return {};
    }
  }

  bool shows(const ChatRequest& request, std::string_view text = "PROBE") const {
    return has(render(request), text);
  }

  void probe_content(std::string_view role) {
    const jinja::Value text = jinja::make_text("PROBE");
    ContentForms& forms = dialect_.roles[std::string(role)];
    const auto render_as = [&](ContentForms trial, const jinja::Value& content) {
      forms = trial;
      const std::string prompt = render(chat_with(role, content));
      const bool printed_list = has(prompt, "'text': 'PROBE'") || has(prompt, R"("text": "PROBE")");
      return has(prompt, "PROBE") && !printed_list ? prompt : std::string();
    };
    const ContentForms only_parts{.text = false, .parts = true, .images = true};
    const std::string with_parts = render_as(only_parts, text);
    const std::string with_image =
        render_as(only_parts, jinja::List({make_image_part(0), make_text_part(text)}));
    const bool parts = !with_parts.empty();
    const bool takes_text = !parts || !render_as({}, text).empty();
    forms = {.text = takes_text, .parts = parts, .images = parts && with_image.size() > with_parts.size()};
  }

  void probe_instructions() {
    const auto shows_later = [&](std::string_view role) {
      const std::string prompt = render(chat_of({{role, "FIRST"},
                                                 {role, "SECOND"},
                                                 {"user", "u"},
                                                 {"assistant", "a"},
                                                 {role, "THIRD"},
                                                 {"user", "u"}}));
      return has(prompt, "FIRST") && has(prompt, "SECOND") && has(prompt, "THIRD");
    };
    dialect_.developer_role = shows(chat_of({{"developer", "PROBE"}, {"user", "u"}}));
    dialect_.later_instructions = shows_later("system") && shows_later("developer");
    const std::string in_loop = render(tool_loop(chat_of({{"system", "PROBE"}})));
    dialect_.system_role = shows(chat_of({{"system", "PROBE"}, {"user", "u"}}));
    dialect_.system_in_tool_loop = in_loop.empty() || has(in_loop, "PROBE");
  }

  /// DeepSeek-R1's template opens only the first block of calls in a chat, and drops the text beside the
  /// rest.
  bool opens_every_block(CallSyntax calls) const {
    const std::string_view open = markers_of(calls).open;
    ChatRequest chat = tool_loop();
    chat.add_reply("", "", std::vector<ToolCall>{{"987654321", "second", std::string(kArguments)}});
    chat.add_tool_result("987654321", "RESULT");
    const std::string prompt = render(chat);
    return prompt.find(open, prompt.find("RESULT")) != std::string::npos;
  }

  void probe_calls(std::string_view source) {
    ChatRequest offer = tool_loop({}, {});
    const std::string looped = render(tool_loop());
    CallSyntax calls = recognize_call(looped);
    const bool shows_calls = calls != CallSyntax::none && (!is_deepseek(calls) || opens_every_block(calls));
    if (!has(looped, "called")) {
      ChatRequest attached = chat_of({{"system", "s"}});
      attached.messages[0] = with_member(attached.messages[0], "tools", jinja::make_text("ATTACHED"));
      calls = infer_call(render(offer) + looped + render(attached), source);
    }
    // DeepSeek's and Phi's templates leave it to the caller to put the tools in the system message.
    const bool lists_tools = shows(offer, "offered");
    const bool is_native = calls != CallSyntax::none && has(looped, "RESULT") &&
                           (lists_tools || is_deepseek(calls) || calls == CallSyntax::phi4);
    const bool shows_tools = is_native && lists_tools;
    const bool long_ids = shows(tool_loop({}, {"called"}, "call_0123456789abcdef"), "RESULT");
    const bool parallel = shows(tool_loop({}, {"called", "second"}), "second");
    const jinja::Value& function = offer.tools[0].dict().get("function");
    offer.tools[0] = with_member(offer.tools[0], "function", with_member(function, "description", {}));

    dialect_.needs_description = shows_tools && render(offer).empty();
    dialect_.shows_tools = shows_tools;
    dialect_.shows_calls = is_native && shows_calls;
    dialect_.shows_results = is_native;
    dialect_.long_call_ids = long_ids || !dialect_.shows_calls;
    dialect_.parallel_calls = parallel || !dialect_.shows_calls;
    dialect_.syntax.calls = is_native ? calls : CallSyntax::hermes;
  }

  void probe_turns() {
    const auto then = [](ChatRequest request, std::initializer_list<std::string_view> roles) {
      for (const std::string_view role : roles) request.add(role, "LATER");
      return request;
    };
    const auto takes = [&](const ChatRequest& request) {
      const std::string prompt = render(request);
      return has(prompt, "PROBE") && has(prompt, "LATER");
    };
    // Llama's template gives the first message to the user, whoever wrote it, if there are tools.
    const auto takes_greeting = [&](const std::vector<jinja::Value>& tools) {
      ChatRequest greeted = then(chat_of({{"assistant", "PROBE"}}), {"user"});
      ChatRequest asked = then(chat_of({{"user", "PROBE"}}), {"user"});
      greeted.tools = asked.tools = tools;
      return takes(greeted) && render(greeted) != render(asked);
    };
    TurnForms& turns = dialect_.turns;
    ChatRequest loop = tool_loop();
    ChatRequest instructed = chat_of({{"system", "PROBE"}});
    if (dialect_.shows_tools) instructed.tools = loop.tools;
    turns.no_user = shows(instructed) && (!dialect_.shows_tools || shows(instructed, "offered"));
    turns.greeting = takes_greeting({});
    turns.greeting_with_tools = takes_greeting(loop.tools);
    turns.repeated_roles =
        takes(then(chat_of({{"user", "PROBE"}}), {"user"})) &&
        takes(then(chat_of({{"user", "u"}, {"assistant", "PROBE"}}), {"assistant", "user"}));
    turns.empty_answer = takes(then(chat_of({{"user", "PROBE"}, {"assistant", ""}}), {"user"}));
    turns.user_after_result = shows(then(loop, {"user"}), "LATER");
    ChatRequest announced = loop;
    announced.messages.insert(announced.messages.begin() + 1,
                              make_message("assistant", jinja::make_text("PROBE")));
    turns.calls_after_answer = takes(then(announced, {"assistant", "user"}));
    loop.messages[1] = with_member(loop.messages[1], "content", jinja::make_text("PROBE"));
    turns.text_with_calls = shows(loop);
    turns.text_with_past_calls = shows(then(loop, {"assistant", "user"}));
  }

  void probe_schemas() {
    const auto shows_in = [&](std::string_view fields) {
      ChatRequest request = chat_of({{"user", "u"}});
      request.add_tool({"offered", "d",
                        fmt::format(R"({{"type": "object", "required": [], "properties": {},
                                                        "$defs": {{"d": {{"enum": ["DEFINED"]}}}}}})",
                                    fields)});
      const std::string prompt = render(request);
      return has(prompt, "PROBE") && (!has(fields, "$ref") || has(prompt, "DEFINED"));
    };
    dialect_.schemas = {
        .whole = shows_in(R"({"a": true, "type": {"anyOf": [{"$ref": "#/$defs/d"}, {"const": "PROBE"}]}})"),
        .item_details =
            shows_in(R"({"a": {"type": "array", "items": {"type": "string", "enum": ["PROBE"]}}})"),
        .inner_descriptions = shows_in(
            R"({"a": {"type": "object", "properties": {"b": {"type": "string", "description": "PROBE"}}}})"),
        .keyword_names = shows_in(R"({"type": {"type": "string", "description": "PROBE"}})"),
    };
  }

  void probe_thinking() {
    for (const char* field : kReasoningFields) {
      ChatRequest request = tool_loop();
      request.messages[1] = with_member(request.messages[1], field, jinja::make_text("PROBE"));
      if (dialect_.reasoning_field.empty() && shows(request)) dialect_.reasoning_field = field;
    }
    if (dialect_.reasoning_field.empty()) probe_reasoning_part();
    const auto render_with = [&](std::string_view name, const jinja::Value& value) {
      ChatRequest request = chat_of({{"user", "u"}});
      if (!value.is_undefined()) request.set_variable(name, value);
      return render(request);
    };
    dialect_.thinks_by_default = !dialect_.syntax.reasoning_open.empty();
    for (const std::string_view name : {"enable_thinking", "thinking"}) {
      const std::string off = render_with(name, false);
      if (off == render_with(name, true)) continue;
      dialect_.thinking_switch = name;
      dialect_.thinks_by_default = off != render_with(name, {});
      break;
    }
    // Nemotron Nano 2 has its switch in the messages. The template removes it, and writes these markers.
    dialect_.closes_reasoning_at_once =
        render(chat_of({{"system", "/no_think"}, {"user", "u"}})).ends_with("<think></think>");
  }

  void probe_reasoning_part() {
    if (dialect_.syntax.reasoning_open.empty()) return;
    dialect_.reasoning_field = kReasoningFields[0];
    dialect_.reasoning_as_part = true;
    ChatRequest request = tool_loop();
    request.messages[1] = with_member(request.messages[1], kReasoningFields[0], jinja::make_text("PROBE"));
    if (shows(request, dialect_.syntax.reasoning_open + "PROBE")) return;
    dialect_.reasoning_field.clear();
    dialect_.reasoning_as_part = false;
  }

  void probe_efforts(std::string_view source) {
    const auto render_at = [&](std::string_view level) {
      ChatRequest request = chat_of({{"user", "u"}});
      if (!dialect_.thinking_switch.empty()) request.set_variable(dialect_.thinking_switch, true);
      if (!level.empty()) request.set_variable("reasoning_effort", jinja::make_text(level));
      return render(request);
    };
    constexpr std::string_view kNoLevel = "level7139";
    const std::string unknown = render_at(kNoLevel);
    if (has(unknown, "7139")) {
      dialect_.efforts = {"low", "medium", "high"};  // It prints any word. These are the ones in common use.
      return;
    }
    if (std::ranges::all_of(kEffortLevels,
                            [&](std::string_view level) { return render_at(level) == unknown; }))
      return;
    for (const std::string_view level : kEffortLevels) {
      const std::string prompt = render_at(level);
      // The level that a template falls back on renders as any unknown word does.
      const bool is_named =
          has(source, fmt::format("'{}'", level)) || has(source, fmt::format("\"{}\"", level));
      if (!prompt.empty() && (prompt != unknown || is_named)) dialect_.efforts.push_back(level);
    }
    dialect_.refuses_other_efforts = unknown.empty();
    if (dialect_.thinking_switch.empty() && dialect_.can_stop_reasoning())
      dialect_.thinks_by_default = render_at("") != render_at("none");
  }

  const Render& render_;
  ChatDialect dialect_;
};

}  // namespace

ChatDialect probe_dialect(std::string_view source, const Render& render) {
  return DialectProbe(render).run(source);
}

}  // namespace ingot
