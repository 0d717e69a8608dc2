#include <gtest/gtest.h>

#include <algorithm>

#include "support/expect_error.hpp"
#include "text/grammar/matcher.hpp"
#include "text/grammar/reply_rules.hpp"

namespace ingot::grammar {
namespace {

const std::vector<std::string> kMarkers = {"<eos>",
                                           "<think>",
                                           "</think>",
                                           "<tool_call>",
                                           "</tool_call>",
                                           "<|channel|>",
                                           "<|message|>",
                                           "<|constrain|>",
                                           "<|start|>",
                                           "<|end|>",
                                           "<|tool_call>",
                                           "<tool_call|>",
                                           "<|\"|>",
                                           "<|channel>",
                                           "<channel|>",
                                           "[TOOL_CALLS]",
                                           "<|python_tag|>",
                                           "<arg_key>",
                                           "</arg_key>",
                                           "<arg_value>",
                                           "</arg_value>",
                                           "<|observation|>",
                                           "<|tool_call_start|>",
                                           "<|tool_call_end|>",
                                           "<|tool_call|>",
                                           "<|/tool_call|>",
                                           "<｜tool▁calls▁begin｜>",
                                           "<｜tool▁call▁begin｜>",
                                           "<｜tool▁sep｜>",
                                           "<｜tool▁call▁end｜>",
                                           "<｜tool▁calls▁end｜>"};

const ReplySyntax kHermes{CallSyntax::hermes, "<think>", "</think>", ReplyStart::before_reasoning};
const ReplySyntax kXml{CallSyntax::qwen_xml, "<think>", "</think>", ReplyStart::in_reasoning};
const ReplySyntax kGemma{CallSyntax::gemma4, "<|channel>thought", "<channel|>", ReplyStart::before_reasoning};
const ReplySyntax kHarmony{CallSyntax::harmony, "<|channel|>analysis<|message|>", "<|end|>",
                           ReplyStart::before_reasoning};
const ReplySyntax kLlama{CallSyntax::llama3};
const ReplySyntax kMistral{CallSyntax::mistral};
const ReplySyntax kGlm45{CallSyntax::glm45, "<think>", "</think>", ReplyStart::before_reasoning};
const ReplySyntax kGlm47{CallSyntax::glm47, "<think>", "</think>", ReplyStart::in_reasoning};
const ReplySyntax kLfm{CallSyntax::lfm2};
const ReplySyntax kNemotron{CallSyntax::nemotron, "<think>", "</think>", ReplyStart::in_reasoning};

const std::string kParameters = R"({"properties": {"s": {"type": "string"}}, "required": ["s"]})";
const GenerateOptions kRequired{.tool_choice = ToolChoice::required};
const GenerateOptions kInteger{.json_schema = R"({"type": "integer"})"};

/// The parameter says whether markers are special tokens, or are spelled in bytes.
class Reply : public testing::TestWithParam<bool> {
 protected:
  /// Whether each token of `text`, and then the end, is allowed. The budget is spent at a `~`.
  bool allows(const ReplySyntax& syntax, const GenerateOptions& options, std::string text) {
    const auto find = [&](std::string_view rest) -> Token {
      for (size_t i = 0; i < (GetParam() ? kMarkers.size() : 1); ++i) {
        if (rest.starts_with(kMarkers[i])) return static_cast<Token>(256 + i);
      }
      return -1;
    };
    std::vector<std::string> texts(256 + kMarkers.size());
    for (int byte = 0; byte < 256; ++byte) texts[byte] = std::string(1, static_cast<char>(byte));
    const TokenIndex index(texts, std::vector{256});
    Grammar grammar;
    Matcher matcher(grammar, add_reply(grammar, syntax, tools, options, find), index);
    for (text += "<eos>"; !text.empty();) {
      const Token marker = find(text);
      const Token token = marker < 0 ? static_cast<uint8_t>(text[0]) : marker;
      text.erase(0, marker < 0 ? 1 : kMarkers[marker - 256].size());
      if (token == '~') {
        matcher.cut();
        continue;
      }
      const auto mask = matcher.mask();
      if (mask && ((*mask)[token / 32] >> (token % 32) & 1) == 0) return false;
      matcher.accept(token);
    }
    return true;
  }

  std::vector<Tool> tools = {{"f", "", kParameters, true}, {"g", "", R"({"if": {}, "required": ["a"]})"}};
};

TEST_P(Reply, SchemaBindsOnlyTheAnswer) {
  tools.clear();
  EXPECT_TRUE(allows(kHermes, kInteger, "<think>\nx < y</think>\n\n1"));
  EXPECT_TRUE(allows(kHermes, kInteger, "1"));
  EXPECT_FALSE(allows(kHermes, kInteger, "<think>x</think>y"));
  EXPECT_FALSE(allows(kHermes, kInteger, "<think>1"));
  EXPECT_TRUE(allows(kXml, kInteger, "x<</think>1"));
  EXPECT_FALSE(allows(kXml, kInteger, "1"));
  EXPECT_TRUE(allows(kGemma, kInteger, "<|channel>thought\nx<channel|>1"));
  const std::string analysis = "<|channel|>analysis<|message|>x<|end|>";
  EXPECT_TRUE(allows(kHarmony, kInteger, analysis + "<|start|>assistant<|channel|>final<|message|>1"));
  EXPECT_FALSE(allows(kHarmony, kInteger, analysis));
  EXPECT_FALSE(allows(kHarmony, kInteger, "<|channel|>final<|message|>x"));
}

TEST_P(Reply, ASpentBudgetForcesTheClose) {
  const GenerateOptions options{.reasoning_budget = 1};
  tools.clear();
  EXPECT_TRUE(allows(kHermes, options, "<think>x~</think>any <tool_call>"));
  EXPECT_FALSE(allows(kHermes, options, "<think>x~y</think>"));
  EXPECT_TRUE(allows(kHermes, options, "<thin ice>"));
  EXPECT_TRUE(allows(kHarmony, options,
                     "<|channel|>analysis<|message|>~<|end|><|start|>assistant<|channel|>final<|message|>x"));
}

TEST_P(Reply, ReasoningThatOpensAgainDrawsOnTheSameBudget) {
  const GenerateOptions options{.reasoning_budget = 1};
  tools.clear();
  for (const std::string before : {"<think>x~</think>\n", "</think>", "<think>x~</think></think>"}) {
    EXPECT_FALSE(allows(kHermes, options, before + "<think>y")) << before;
    EXPECT_TRUE(allows(kHermes, options, before + "<think>~</think>y <think>")) << before;
  }
  EXPECT_FALSE(allows(kGemma, options, "x<|channel>thought y"));
  EXPECT_TRUE(allows(kGemma, options, "x<|channel>thought~<channel|>y"));
}

TEST_P(Reply, ToolChoiceHoldsInEverySyntax) {
  const std::tuple<ReplySyntax, std::string, std::string> cases[] = {
      {kHermes, "", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"x\"}}\n</tool_call>"},
      {kXml, "</think>",
       "<tool_call>\n<function=f>\n<parameter=s>\nx\n</parameter>\n</function>\n</tool_call>"},
      {kGemma, "", R"(<|tool_call>call:f{s:<|"|>x<|"|>}<tool_call|>)"},
      {kHarmony, "", R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"s": "x"})"},
      {kHarmony, "", R"( to=functions.f<|channel|>commentary json<|message|>{"s": "x"})"},
      {kLlama, "", R"({"name": "f", "parameters": {"s": "x"}})"},
      {kLlama, "", R"(<|python_tag|>{"name": "f", "parameters": {"s": "x"}})"},
      {kMistral, "", R"([TOOL_CALLS][{"name": "f", "arguments": {"s": "x"}}])"},
      {kGlm45, "\n<think>a</think>\n",
       "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>x</arg_value>\n</tool_call>"},
      {kGlm47, "</think>", "<tool_call>f<arg_key>s</arg_key><arg_value>x</arg_value></tool_call>"},
      {kLfm, "", R"(<|tool_call_start|>[f(s="x")]<|tool_call_end|>)"},
      {kNemotron, "</think>\n\n",
       R"(<TOOLCALL>[{"name": "f", "arguments": {"s": "x"}}]</TOOLCALL>)"
       "\n"},
      {{CallSyntax::phi4}, "", R"(<|tool_call|>[{"name": "f", "arguments": {"s": "x"}}]<|/tool_call|>)"},
      {{CallSyntax::deepseek_v3},
       "",
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"s\": \"x\"}\n```"
       "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {{CallSyntax::deepseek_v31},
       "",
       R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"s": "x"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>)"},
  };
  for (const auto& [syntax, before, call] : cases) {
    SCOPED_TRACE(call);
    const std::string reply = before + call;
    const std::string answer =
        before + (syntax.calls == CallSyntax::harmony ? "<|channel|>final<|message|>1" : "1");
    std::string invalid = reply;
    invalid[std::min({reply.rfind("s\""), reply.rfind("s>"), reply.rfind("s:"), reply.rfind("s<"),
                      reply.rfind("s=")})] = 't';
    EXPECT_TRUE(allows(syntax, kRequired, reply));
    EXPECT_FALSE(allows(syntax, kRequired, answer));
    EXPECT_TRUE(allows(syntax, {.tool_choice = ToolChoice::required, .required_tool = "f"}, reply));
    EXPECT_FALSE(allows(syntax, {.tool_choice = ToolChoice::required, .required_tool = "g"}, reply));
    EXPECT_FALSE(allows(syntax, {.tool_choice = ToolChoice::none}, reply));
    EXPECT_TRUE(allows(syntax, {.tool_choice = ToolChoice::none}, answer));
    for (const GenerateOptions& automatic : {GenerateOptions(), kInteger}) {
      EXPECT_TRUE(allows(syntax, automatic, reply));
      EXPECT_TRUE(allows(syntax, automatic, answer));
      EXPECT_FALSE(allows(syntax, automatic, invalid));
    }
  }
}

TEST_P(Reply, ParallelCalls) {
  const std::string call = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
  const std::string forced = "<tool_call>\n{\"name\": \"g\", \"arguments\": {\"a\": 1}}\n</tool_call>";
  EXPECT_TRUE(allows(kHermes, {}, "Let me see.\n" + call + "\n" + call));
  EXPECT_TRUE(allows(kHermes, {.parallel_tool_calls = false}, call));
  EXPECT_FALSE(allows(kHermes, {.parallel_tool_calls = false}, call + "\n" + call));
  EXPECT_EQ(allows(kHermes, kRequired, forced + "\n" + forced), GetParam());
  EXPECT_FALSE(allows(kHermes, {}, "<think>" + call + "</think>"));
}

TEST_P(Reply, ParallelCallsInListsAndBlocks) {
  const std::string deepseek = "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜>";
  const std::string json = R"({"name": "g", "arguments": {}})";
  // What comes before the calls, a call, what stands between two, and what follows them.
  const std::tuple<ReplySyntax, std::string, std::string, std::string, std::string> cases[] = {
      {kGlm45, "\n", "<tool_call>g\n</tool_call>", "\n", GetParam() ? "<|observation|>" : ""},
      {kGlm47, "</think>", "<tool_call>g</tool_call>", "", ""},
      {kLfm, "<|tool_call_start|>[", "g()", ", ", "]<|tool_call_end|>"},
      {kNemotron, "</think><TOOLCALL>[", json, ", ", "]</TOOLCALL>"},
      {{CallSyntax::deepseek_v31}, "<｜tool▁calls▁begin｜>", deepseek, "", "<｜tool▁calls▁end｜>"}};
  tools[1].parameters = "{}";
  for (const auto& [syntax, before, call, between, after] : cases) {
    const std::string two = before + call + between + call + after;
    SCOPED_TRACE(two);
    EXPECT_TRUE(allows(syntax, {}, two));
    EXPECT_TRUE(allows(syntax, {.parallel_tool_calls = false}, before + call + after));
    EXPECT_FALSE(allows(syntax, {.parallel_tool_calls = false}, two));
    EXPECT_EQ(allows(syntax, kRequired, two), GetParam() || syntax.calls == CallSyntax::nemotron);
  }
}

TEST_P(Reply, KeywordsTakePythonsWordsAndJsons) {
  tools[0].parameters =
      R"({"properties": {"b": {"type": "boolean"}, "a-b": {"uniqueItems": true, "type": "array",
      "items": {"type": ["null", "string"]}}}})";
  const auto call = [&](const std::string& arguments) {
    return allows(kLfm, kRequired, "<|tool_call_start|>[f(" + arguments + ")]<|tool_call_end|>");
  };
  EXPECT_TRUE(call(R"(b=True, a-b=[None, "x"])"));
  EXPECT_TRUE(call("b=false"));
  EXPECT_FALSE(call("b=None"));
  EXPECT_FALSE(call("b=True, b=True"));
  EXPECT_FALSE(call("a-b=[None, null]"));
}

TEST_P(Reply, GlmStartsOnANewLine) {
  EXPECT_TRUE(allows(kGlm45, kInteger, "\n<think>a</think>\n1"));
  EXPECT_FALSE(allows(kGlm45, {.choice = {"a"}}, "\na")) << "no marker drops that line break";
  ReplySyntax closed = kGlm45;
  closed.start = ReplyStart::after_reasoning;
  EXPECT_TRUE(allows(closed, {.choice = {"a"}}, "\na"));
}

TEST_P(Reply, OnlyAStrictToolIsRefusedForItsKeywords) {
  EXPECT_TRUE(allows(kLlama, kRequired, R"({"name": "g", "parameters": {"a": 1}})"));
  EXPECT_FALSE(allows(kLlama, kRequired, R"({"name": "g", "parameters": {}})"));
  tools.insert(tools.begin(), {"huge", "", R"({"properties": {"a": {"minItems": 1000000000}}})"});
  EXPECT_TRUE(allows(kLlama, kRequired, R"({"name": "huge", "parameters": {"a": []}})"));
  tools.erase(tools.begin());
  tools[1].strict = true;
  EXPECT_ERROR(allows(kLlama, {}, ""), ErrorCode::invalid_argument, R"(tool "g": "if" at #)");
}

INSTANTIATE_TEST_SUITE_P(Markers, Reply, testing::Bool());

}  // namespace
}  // namespace ingot::grammar
