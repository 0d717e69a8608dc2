// What a model is given to read: instructions, images, thinking and tools, whatever its template makes of
// them.
#include <gmock/gmock.h>

#include "base/encodings.hpp"
#include "support/expect_error.hpp"
#include "text/chat/template.hpp"
#include "text/reply/parser.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using testing::EndsWith;
using testing::HasSubstr;

const std::string kPlain = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}";
const std::string kImage = R"({"type": "image_url", "image_url": {"url": "data:;base64,"}})";

ChatPrompt prompt_of(std::string_view source, const ChatRequest& request) {
  return ChatRenderer(ChatSource{.text = std::string(source)}).make_prompt(request);
}

std::string text_of(std::string_view source, const ChatRequest& request) {
  return prompt_of(source, request).rendering.text;
}

ChatRequest chat_of(std::initializer_list<std::pair<std::string_view, std::string_view>> messages,
                    std::string_view effort = {}) {
  ChatRequest request;
  for (const auto& [role, text] : messages) request.add(role, text);
  if (!effort.empty()) request.set_reasoning_effort(effort);
  return request;
}

/// As an agent sends it: several instructions, text and reasoning beside two calls, and foreign ids.
ChatRequest agent_chat() {
  return ChatRequest::from_json(R"({"tools": [
      {"type": "function", "function": {"name": "read_file",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}},
      {"type": "function", "function": {"name": "spare_tool", "description": "d"}}],
    "messages": [
      {"role": "system", "content": "RULE_1"},
      {"role": "developer", "content": [{"type": "text", "text": "RULE_2"}]},
      {"role": "user", "content": "QUESTION_1"},
      {"role": "assistant", "content": "ANSWER", "tool_calls": [], "reasoning": null},
      {"role": "developer", "content": "RULE_3"},
      {"role": "user", "content": "QUESTION_2"},
      {"role": "assistant", "content": "Looking.", "reasoning": "THOUGHT", "tool_calls": [
        {"id": "toolu_01", "type": "function",
         "function": {"name": "read_file", "arguments": "{\"path\": \"PATH_1\"}"}},
        {"id": "toolu_02", "type": "function",
         "function": {"name": "read_file", "arguments": "{\"path\": \"PATH_2"}}]},
      {"role": "tool", "tool_call_id": "toolu_02", "content": "RESULT_2"},
      {"role": "tool", "tool_call_id": "toolu_01", "content": [{"type": "text", "text": "RESULT_1"}]},
      {"role": "system", "content": "RULE_4"}]})");
}

TEST(ChatPrompt, NoInstructionIsLostToATemplateThatTakesOne) {
  const std::string strict =
      "{% for m in messages %}{% if m.role == 'developer' or m.role == 'system' and not loop.first %}"
      "{{ raise_exception('only at the start') }}{% endif %}{% endfor %}" +
      kPlain;
  const ChatRequest chat = chat_of({{"developer", "1"},
                                    {"system", "2"},
                                    {"user", "a"},
                                    {"system", "3"},
                                    {"assistant", "b"},
                                    {"developer", "4"},
                                    {"user", "c"},
                                    {"assistant", "d"},
                                    {"system", "5"}});
  EXPECT_EQ(text_of(strict, chat), "system:1\n\n2\n\n5;user:a\n\n3;assistant:b;user:4\n\nc;assistant:d;");
  EXPECT_EQ(text_of(strict, chat_of({{"user", "a"}, {"assistant", "b"}, {"system", "1"}})),
            "system:1;user:a;assistant:b;");
  EXPECT_EQ(text_of(kPlain, chat_of({{"user", "a"}, {"system", "1"}})), "user:a;system:1;");
  const std::string no_system =
      "{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.role }}:{{ m.content }};{% endfor %}";
  EXPECT_EQ(text_of(no_system, chat_of({{"system", "1"}, {"user", "a"}})), "user:1\n\na;");
  EXPECT_ERROR(text_of("{{ raise_exception('Not today.') }}", chat), ErrorCode::invalid_argument,
               "Not today.");
  EXPECT_ERROR(chat_of({{"user|><|system", "a"}}), ErrorCode::invalid_argument, "must be a word");
}

TEST(ChatPrompt, ImagesFollowTheTemplate) {
  const auto source = [](std::string_view messages, std::string_view condition) {
    return fmt::format(
        "{{% for m in {} %}}{{{{ m.role }}}}:{{% for p in m.content %}}{{{{ '<image>' if p.type == 'image' "
        "and {} else p.text }}}}"
        "{{% endfor %}};{{% endfor %}}",
        messages, condition);
  };
  const ChatRequest chat = ChatRequest::from_json(fmt::format(
      R"({{"messages": [{{"role": "user", "content": [{0}, "a", {0}]}},
                        {{"role": "assistant", "content": [{0}]}}]}})",
      kImage));
  EXPECT_EQ(prompt_of(source("messages", "true"), chat).images, (std::vector<size_t>{0, 1, 2}));
  EXPECT_EQ(prompt_of(source("messages | reverse", "true"), chat).images, (std::vector<size_t>{2, 0, 1}));
  const std::string users_only = source("messages", "m.role == 'user'");
  EXPECT_ERROR(prompt_of(users_only, chat), ErrorCode::unsupported, "messages[1] has an image");
  const ChatRequest result = ChatRequest::from_json(
      fmt::format(R"({{"messages": [{{"role": "tool", "content": ["a", {}]}}]}})", kImage));
  EXPECT_EQ(text_of(users_only, result), "user:<tool_response>\na<image>\n</tool_response>;");
  EXPECT_EQ(ChatRenderer(ChatSource{.text = users_only}).render(result),
            "tool:a[The image follows.];user:<image>;");
}

TEST(ChatPrompt, ImagesAreDataUris) {
  EXPECT_EQ(decode_data_uri("DATA:image/png;BASE64,YW\r\nI=\n"), "ab");
  EXPECT_EQ(decode_data_uri("data:;base64,-_8"), "\xFB\xFF");
  EXPECT_ERROR(decode_data_uri("data:;base64,Y*"), ErrorCode::invalid_argument, "byte 14");
  const std::string_view by_path = R"({"messages": [{"role": "user",
      "content": ["a", {"type": "image_url", "image_url": {"url": "photo.png"}}]}]})";
  EXPECT_ERROR(ChatRequest::from_json(by_path), ErrorCode::invalid_argument,
               "messages[0].content[1]: expected a data URI");
}

TEST(ChatPrompt, ThinkingIsSetAsTheTemplateReadsIt) {
  const auto prompt = [](std::string_view source, std::string_view effort) {
    return prompt_of(source, chat_of({{"user", "a"}}, effort));
  };
  const std::string_view switched = "{{ '<think>' if enable_thinking else '<think></think>' }}";
  EXPECT_EQ(prompt(switched, "").syntax.start, ReplyStart::answer);
  EXPECT_EQ(prompt(switched, "low").syntax.start, ReplyStart::in_reasoning);
  EXPECT_EQ(prompt("<think>", "none").rendering.text, "<think>\n</think>\n\n");
  EXPECT_EQ(prompt("{# </think> #}", "").syntax.start, ReplyStart::before_reasoning);
  EXPECT_EQ(prompt("{# </think> #}", "none").rendering.text, "<think>\n\n</think>\n\n");
  EXPECT_EQ(prompt("{{ reasoning_effort }}", "xhigh").rendering.text, "high");
  EXPECT_EQ(prompt(kPlain, "none").rendering.text, "user:a;");
  EXPECT_ERROR(prompt(kPlain, "high"), ErrorCode::unsupported, "does not reason");
  EXPECT_ERROR(prompt(kPlain, "hard"), ErrorCode::invalid_argument, "reasoning_effort must be");
  ChatRequest both = chat_of({{"user", "a"}}, "none");
  both.set_variable("enable_thinking", true);
  EXPECT_ERROR(prompt_of(switched, both), ErrorCode::invalid_argument, "contradicts");
}

TEST(ChatPrompt, ReasoningReachesTheFieldThatTheTemplateReads) {
  for (const std::string_view field : {"reasoning_content", "reasoning", "thinking"}) {
    ChatRequest chat = chat_of({{"user", "a"}});
    chat.add_reply("b", "THOUGHT", {});
    EXPECT_EQ(text_of(fmt::format("{{% for m in messages %}}{{{{ m.{} }}}}{{% endfor %}}", field), chat),
              "THOUGHT");
  }
}

TEST(ChatPrompt, TheFinalMessageCanBeContinued) {
  ChatRequest chat = chat_of({{"user", "a"}, {"assistant", "It is"}});
  chat.set_variable("continue_final_message", true);
  EXPECT_EQ(text_of(kPlain + "assistant:<think>", chat), "user:a;assistant:<think>\n</think>\n\nIt is");
}

TEST(ChatPrompt, ToolsAreWrittenOutForATemplateWithoutThem) {
  ChatRequest chat = chat_of({{"user", "a"}});
  chat.add_tool({.name = "f"});
  chat.add_reply("b", "", std::vector<ToolCall>{{"1", "f", R"({"n":1})"}});
  EXPECT_ERROR(chat.add_tool_result("2", "c"), ErrorCode::invalid_argument, "no tool call with the id '2'");
  chat.add_tool_result("1", "c");
  const ChatPrompt prompt = prompt_of(kPlain, chat);
  EXPECT_EQ(prompt.syntax.calls, CallSyntax::hermes);
  EXPECT_THAT(prompt.rendering.text, testing::AllOf(testing::StartsWith("system:# Tools"),
                                                    HasSubstr(R"({"name": "f", "description")")));
  EXPECT_THAT(
      prompt.rendering.text,
      EndsWith(";user:a;assistant:b\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n</tool_call>;"
               "user:<tool_response>\nc\n</tool_response>;"));
  EXPECT_ERROR(chat.add_tool({.name = "a b"}), ErrorCode::invalid_argument, "name of tools[1]");
  chat.add_tool({.name = "f"});
  EXPECT_ERROR(prompt_of(kPlain, chat), ErrorCode::invalid_argument, "two tools");
}

struct Published {
  std::string name;
  CallSyntax calls = CallSyntax::hermes;
  std::optional<ReplyStart> start;  // with thinking on, if the model reasons
  bool reads_reasoning = false;
};

void PrintTo(const Published& model, std::ostream* stream) {
  *stream << model.name;
}

/// The templates that models are published with, where they are at hand.
class PublishedTemplate : public testing::TestWithParam<Published> {
 protected:
  void SetUp() override {
    const fs::path folder = fs::path("../shared/templates") / GetParam().name;
    if (!fs::exists(folder)) GTEST_SKIP() << folder << " is missing";
    renderer.emplace(*open_checkpoint(folder));
  }

  std::optional<ChatRenderer> renderer;
};

TEST_P(PublishedTemplate, LosesNothingOfAnAgentsChat) {
  const ChatPrompt prompt = renderer->make_prompt(agent_chat());
  EXPECT_EQ(prompt.syntax.calls, GetParam().calls);
  for (const char* part : {"RULE_1", "RULE_2", "RULE_3", "RULE_4", "QUESTION_1", "QUESTION_2", "ANSWER",
                           "PATH_1", "PATH_2", "RESULT_1", "RESULT_2", "spare_tool"}) {
    EXPECT_THAT(prompt.rendering.text, HasSubstr(part));
  }
  if (GetParam().reads_reasoning) {
    EXPECT_THAT(prompt.rendering.text, HasSubstr("THOUGHT"));
  }
}

TEST_P(PublishedTemplate, TurnsThinkingOnAndOff) {
  const ChatPrompt off = renderer->make_prompt(chat_of({{"user", "a"}}, "none"));
  EXPECT_EQ(off.syntax.start,
            GetParam().calls == CallSyntax::glm45 ? ReplyStart::after_reasoning : ReplyStart::answer);
  ASSERT_EQ(renderer->can_reason(), GetParam().start.has_value());
  if (!renderer->can_reason()) return;
  const ChatPrompt on = renderer->make_prompt(chat_of({{"user", "a"}}, "high"));
  EXPECT_EQ(on.syntax.start, GetParam().start);
  EXPECT_NE(on.rendering.text, off.rendering.text);
}

TEST_P(PublishedTemplate, WritesCallsThatTheParserReads) {
  const std::string arguments = R"({"a": [1, {"k": "v"}], "b": true, "s": " 007, \"x\"}\n"})";
  ChatRequest chat = chat_of({{"user", "QUESTION"}});
  chat.add_tool({"f", "d", R"({"type": "object", "properties":
      {"a": {"type": "array"}, "b": {"type": "boolean"}, "s": {"type": "string"}}})"});
  chat.add_reply("", "", std::vector<ToolCall>{{"1", "f", arguments}});
  chat.add_tool_result("1", "r");
  const ChatPrompt prompt = renderer->make_prompt(chat);
  const std::string& text = prompt.rendering.text;
  std::string_view opening = markers_of(prompt.syntax.calls).open;
  if (prompt.syntax.calls == CallSyntax::harmony) opening = " to=functions";
  if (prompt.syntax.calls == CallSyntax::llama3) opening = "{";
  ReplyParser parser({.syntax = {.calls = prompt.syntax.calls}, .tools = prompt.tools});
  const auto pieces = parser.push(text.substr(text.find(opening, text.find("QUESTION"))));
  ASSERT_GE(pieces.size(), 2);
  EXPECT_EQ(pieces[0].text + pieces[1].text, "f" + arguments);
}

TEST_P(PublishedTemplate, TrustsNoByteOfAMessage) {
  const jinja::Rendering prompt = renderer->make_prompt(agent_chat()).rendering;
  for (const Span& span : prompt.trusted) {
    EXPECT_THAT(std::string(span.of(prompt.text)),
                testing::Not(testing::ContainsRegex("RULE_|QUESTION_|PATH_|RESULT_|THOUGHT|spare_")));
  }
  // Ordinary prompts keep their tokens: each marker lies in one trusted stretch.
  for (size_t at = prompt.text.find('<'); at != std::string::npos; at = prompt.text.find('<', at + 1)) {
    const size_t end = prompt.text.find_first_of("<>", at + 1);
    if (end == std::string::npos || prompt.text[end] == '<' ||
        prompt.text.substr(at, end - at).find('=') != std::string::npos)
      continue;
    EXPECT_TRUE(covers(prompt.trusted, {at, end + 1})) << prompt.text.substr(at, end + 1 - at);
  }
}

constexpr auto kMay = ReplyStart::before_reasoning;
constexpr auto kOpen = ReplyStart::in_reasoning;

INSTANTIATE_TEST_SUITE_P(Each, PublishedTemplate,
                         testing::ValuesIn(std::vector<Published>{
                             {"deepseek-r1", CallSyntax::deepseek_v3, kOpen},
                             {"gemma-3"},
                             {"gemma-4", CallSyntax::gemma4, kMay, true},
                             {"gemma-4-e2b", CallSyntax::gemma4, kMay, true},
                             {"glm-4.5", CallSyntax::glm45, kMay, true},
                             {"gpt-oss", CallSyntax::harmony, kMay, true},
                             {"llama-3.1", CallSyntax::llama3},
                             {"llama-3.2", CallSyntax::llama3},
                             {"mistral-nemo", CallSyntax::mistral},
                             {"phi-4-mini", CallSyntax::phi4},
                             {"qwen2.5"},
                             {"qwen3", CallSyntax::hermes, kMay, true},
                             {"qwen3-coder", CallSyntax::qwen_xml},
                             {"qwen3-instruct-2507"},
                             {"qwen3-vl"},
                             {"qwen3.5", CallSyntax::qwen_xml, kOpen, true},
                             {"qwen3.5-small", CallSyntax::qwen_xml, kOpen, true},
                             {"qwen3.6", CallSyntax::qwen_xml, kOpen, true},
                             {"smollm2"},
                             {"smollm3", CallSyntax::hermes, kMay},
                         }));

}  // namespace
}  // namespace ingot
