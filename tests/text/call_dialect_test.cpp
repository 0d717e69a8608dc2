// Which call syntax a template shows, and what ingot writes where the template shows only a part of it.
#include <gmock/gmock.h>

#include "text/chat/template.hpp"

namespace ingot {
namespace {

/// A template that writes `call` for each call `c` of a message `m`, after `head` and before `tail`.
std::string template_with(std::string_view head, std::string_view call, std::string_view tail = "") {
  return fmt::format(
      "{}{{% for m in messages %}}{{{{ m.role }}}}:{{{{ m.content }}}}{{% for t in m.tool_calls or [] %}}"
      "{{% set c = t.function %}}{}{{% endfor %}};{{% endfor %}}{}",
      head, call, tail);
}

constexpr std::string_view kListsTools = "{{ tools | tojson if tools }}";

ChatPrompt fitted(const std::string& source, const ChatRequest& request) {
  return ChatRenderer(ChatSource{.text = source}).make_prompt(request);
}

ChatRequest two_rounds(std::string_view arguments = R"({"n": 1})") {
  ChatRequest chat;
  chat.add_tool({.name = "f"});
  chat.add("user", "u");
  chat.add_reply("a", "", std::vector<ToolCall>{{"1", "f", std::string(arguments)}, {"2", "f", "{}"}});
  chat.add_tool_result("1", "r1");
  chat.add_tool_result("2", "r2");
  chat.add_reply("b", "", std::vector<ToolCall>{{"3", "f", "{}"}});
  chat.add_tool_result("3", "r3");
  return chat;
}

ChatRequest question(std::string_view effort) {
  ChatRequest chat;
  chat.add("user", "u");
  chat.set_reasoning_effort(effort);
  return chat;
}

/// The prompt with a dot for each byte that may not spell a control token.
std::string trusted_part(const ChatPrompt& prompt) {
  std::string text(prompt.rendering.text.size(), '.');
  for (const Span& span : prompt.rendering.trusted)
    text.replace(span.begin, span.end - span.begin, span.of(prompt.rendering.text));
  return text;
}

std::string glm_call(std::string_view line) {
  return fmt::format(
      "<tool_call>{{{{ c.name }}}}{0}{{% for k, v in c.arguments.items() %}}<arg_key>{{{{ k }}}}</arg_key>{0}"
      "<arg_value>{{{{ v }}}}</arg_value>{0}{{% endfor %}}</tool_call>",
      line);
}

TEST(CallDialect, ACallInTheHistoryShowsTheSyntax) {
  const std::pair<std::string, CallSyntax> cases[] = {
      {glm_call("\n"), CallSyntax::glm45},
      {glm_call(""), CallSyntax::glm47},
      {"<|tool_call_start|>[{{ c.name }}({% for k in c.arguments %}{{ k }}='v'{% endfor %})]",
       CallSyntax::lfm2},
      {R"(<TOOLCALL>[{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}])",
       CallSyntax::nemotron},
      {"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{{ c.name }}<｜tool▁sep｜>{{ '' + c.arguments }}",
       CallSyntax::deepseek_v31}};
  for (const auto& [call, syntax] : cases) {
    const ChatRenderer renderer(ChatSource{.text = template_with(kListsTools, call)});
    const ChatPrompt prompt = renderer.make_prompt(two_rounds());
    EXPECT_EQ(prompt.syntax.calls, syntax) << call;
    EXPECT_EQ(prompt.rendering.text, renderer.render(two_rounds())) << "nothing needs fitting";
  }
}

TEST(CallDialect, CallsInPythonAreWrittenForATemplateThatOnlyListsTools) {
  const std::string source =
      "List of tools: {{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
      "{{ m.content.split('</think>')[-1] }}{% endfor %}";
  const ChatPrompt prompt = fitted(
      source, two_rounds(R"({"s": "\"</think><|tool_call_end|>", "a": [true, null], "o": {"k": true}})"));
  EXPECT_EQ(prompt.syntax.calls, CallSyntax::lfm2);
  EXPECT_THAT(prompt.rendering.text,
              testing::HasSubstr(R"(a<|tool_call_start|>[f(s="\"</think><|tool_call_end|>", a=[True, None], )"
                                 R"(o={"k": true}), f()]<|tool_call_end|><|im_start|>tool)"
                                 "\nr1"));
  EXPECT_THAT(trusted_part(prompt),
              testing::ContainsRegex(R"(<\|tool_call_start\|>\[[^<]*\]<\|tool_call_end\|>)"));
}

TEST(CallDialect, DeepSeekIsToldOfItsToolsAndEveryRoundIsOpened) {
  const std::string source =
      template_with("{% set ns = namespace(first=true) %}",
                    "{{ '<｜tool▁calls▁begin｜>' if ns.first }}{% set ns.first = false %}"
                    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ c.name + '\n```json\n' + c.arguments }}");
  const ChatPrompt prompt = fitted(source, two_rounds());
  EXPECT_EQ(prompt.syntax.calls, CallSyntax::deepseek_v3);
  EXPECT_THAT(prompt.rendering.text, testing::StartsWith("system:# Tools"));
  EXPECT_THAT(prompt.rendering.text, testing::HasSubstr("<｜tool▁sep｜>function_name\n```json\n"));
  EXPECT_THAT(prompt.rendering.text,
              testing::EndsWith(
                  "tool:r2;assistant:b<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n"
                  "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>;tool:r3;"));
}

TEST(CallDialect, ADistilledDeepSeekKeepsToHermes) {
  const std::string results =
      "{% for m in messages %}{{ '<｜tool▁output▁begin｜>' if m.role == 'tool' }}{{ m.content }}{% endfor %}";
  EXPECT_EQ(fitted(results, two_rounds()).syntax.calls, CallSyntax::deepseek_v3);
  EXPECT_EQ(fitted(results + "{# </think> #}", two_rounds()).syntax.calls, CallSyntax::hermes);
}

TEST(CallDialect, PhiFindsItsToolsInTheSystemMessage) {
  const std::string source =
      "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools "
      "}};{% endfor %}";
  const ChatPrompt prompt = fitted(source, two_rounds());
  EXPECT_EQ(prompt.syntax.calls, CallSyntax::phi4);
  EXPECT_THAT(prompt.rendering.text, testing::StartsWith(R"(system:<|tool|>[{"name": "f", )"));
  EXPECT_THAT(prompt.rendering.text,
              testing::EndsWith(
                  R"(assistant:b<|tool_call|>[{"name": "f", "arguments": {}}]<|/tool_call|>;tool:r3;)"));
}

TEST(CallDialect, GlmsLineBreaksFrameItsReasoning) {
  const std::string source =
      template_with(kListsTools, glm_call("\n"), "{{ '\n<think></think>' if enable_thinking is false }}");
  EXPECT_EQ(fitted(source, question("high")).syntax.start, ReplyStart::before_reasoning);
  EXPECT_EQ(fitted(source, question("none")).syntax.start, ReplyStart::after_reasoning);
  for (const std::string thought : {"", "So."}) {
    ChatRequest chat = question("none");
    chat.add_reply("It is", thought, {});
    chat.set_variable("continue_final_message", true);
    const ChatPrompt prompt = fitted(source, chat);
    EXPECT_EQ(prompt.rendering.text, "user:u;\n<think>" + thought + "</think>\nIt is");
    EXPECT_EQ(prompt.syntax.start, ReplyStart::answer);
  }
}

TEST(CallDialect, ThinkingIsClosedAsASwitchInTheMessagesWouldCloseIt) {
  const std::string source = "{{ '<think></think>' if '/no_think' in messages[0].content else '<think>\n' }}";
  EXPECT_EQ(fitted(source, question("high")).rendering.text, "<think>\n");
  EXPECT_EQ(trusted_part(fitted(source, question("none"))), "<think></think>");
}

TEST(CallDialect, ReasoningBecomesAPartWhereOnlyThatIsRead) {
  const std::string source =
      "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
      "{{ '[THINK]' + p.thinking + '[/THINK]' if p.type == 'thinking' else p.text }}{% endfor %}{% endif "
      "%};{% endfor %}";
  ChatRequest chat = question("high");
  chat.add_reply("a", "So.", {});
  chat.add("user", "v");
  EXPECT_EQ(fitted(source, chat).rendering.text, "u;[THINK]So.[/THINK]a;v;");
}

}  // namespace
}  // namespace ingot
