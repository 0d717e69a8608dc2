#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "text/chat/json.hpp"
#include "text/shown_replies.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using Kind = ReplyPiece::Kind;
using Pieces = std::vector<ReplyPiece>;

std::string hermes(std::string_view arguments) {
  return read(CallSyntax::hermes,
              fmt::format("<tool_call>\n{{\"name\": \"f\", \"arguments\": {}}}\n</tool_call>", arguments));
}

std::string xml_call(std::string_view name, std::string_view value) {
  return fmt::format("<tool_call>\n<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call>",
                     name, value);
}

std::string xml(std::string_view name, std::string_view value) {
  return read(CallSyntax::qwen_xml, xml_call(name, value));
}

/// One call with the same nested arguments in each syntax.
const std::string kNested =
    R"({"a": [1, -2.5e3, [], {"k": null}], "o": {"p": {"q": true}}, "s": "}{, \"ü\": [\n\\"})";
const std::vector<std::pair<CallSyntax, std::string>> kNestedCalls{
    {CallSyntax::hermes, "<tool_call>\n{\"name\": \"f\", \"arguments\": " + kNested + "}\n</tool_call>"},
    {CallSyntax::qwen_xml,
     "<tool_call>\n<function=f>\n<parameter=a>\n[1, -2.5e3, [], {\"k\": null}]\n</parameter>\n<parameter=o>\n"
     "{\"p\": {\"q\": true}}\n</parameter>\n<parameter=s>\n}{, \"ü\": "
     "[\n\\\n</parameter>\n</function>\n</tool_call>"},
    {CallSyntax::harmony,
     "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" + kNested + "<|call|>"},
    {CallSyntax::gemma4,
     "<|tool_call>call:f{a:[1,-2.5e3,[],{k:null}],o:{p:{q:true}},s:<|\"|>}{, \"ü\": "
     "[\n\\<|\"|>}<tool_call|>"},
    {CallSyntax::llama3, R"({"name": "f", "parameters": )" + kNested + "}"},
    {CallSyntax::mistral,
     R"([TOOL_CALLS][{"name": "f", "arguments": )" + kNested + R"(, "id": "a1B2c3D4e"}])"},
    {CallSyntax::glm45,
     "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>[1, -2.5e3, [], {\"k\": null}]</arg_value>\n"
     "<arg_key>o</arg_key>\n<arg_value>{\"p\": {\"q\": true}}</arg_value>\n"
     "<arg_key>s</arg_key>\n<arg_value>}{, \"ü\": [\n\\</arg_value>\n</tool_call>"},
    {CallSyntax::glm47,
     "<tool_call>f<arg_key>a</arg_key><arg_value>[1, -2.5e3, [], {\"k\": null}]</arg_value>"
     "<arg_key>o</arg_key><arg_value>{\"p\": {\"q\": true}}</arg_value>"
     "<arg_key>s</arg_key><arg_value>}{, \"ü\": [\n\\</arg_value></tool_call>"},
    {CallSyntax::lfm2,
     R"(<|tool_call_start|>[f(a=[1, -2.5e3, [], {'k': null}], o={"p": {"q": true}}, s='}{, "ü": [\n\\')])"
     "<|tool_call_end|>"},
    {CallSyntax::nemotron, R"(<TOOLCALL>[{"name": "f", "arguments": )" + kNested + "}]</TOOLCALL>"},
    {CallSyntax::phi4, R"(<|tool_call|>[{"name": "f", "arguments": )" + kNested + "}]<|/tool_call|>"},
    {CallSyntax::deepseek_v3,
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" + kNested +
         "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {CallSyntax::deepseek_v31, "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + kNested +
                                   "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
};

TEST(ReplyParser, TextWithoutMarkersIsUntouched) {
  for (const auto& [syntax, call] : kNestedCalls) {
    for (const std::string text :
         {"  a < b\n\n", "\n", "[1, 2]", "```json\n{\"name\": \"Bob\"}\n```", "<thin", "{", "finally",
          R"({"name": "f", "description": "a tool"})", R"({"name": "h", "arguments": {}})"}) {
      EXPECT_EQ(read(syntax, text), "‹" + text + "›");
      EXPECT_EQ(read(syntax, text, kCut), "‹" + text + "›");
    }
  }
}

TEST(ReplyParser, ReasoningIsSplitFromTheAnswer) {
  EXPECT_EQ(read(CallSyntax::hermes, "<think>\nSo\n\nthen.\n</think>\n\n  Yes."), "«So\n\nthen.»‹  Yes.›");
  EXPECT_EQ(read(CallSyntax::hermes, "\n<think>\n\n</think>\n\nYes <think>a</think>"),
            "‹Yes <think>a</think>›");
  EXPECT_EQ(read(CallSyntax::hermes, "<think>So", kCut), "«So»");
  EXPECT_EQ(read(CallSyntax::gemma4, "<|channel>thought\nSo.\n<channel|>Yes."), "«So.»‹Yes.›");
  const ReplyForm opened = form_of(CallSyntax::qwen_xml, ReplyStart::in_reasoning);
  EXPECT_EQ(read(opened, "So.\n</think>\n\nYes."), "«So.»‹Yes.›");
  EXPECT_EQ(read(opened, "<think>So.</think> Yes."), "«So.»‹Yes.›");
  EXPECT_EQ(read(form_of(CallSyntax::hermes, ReplyStart::answer), "</think>\n\nYes."), "‹Yes.›");
}

TEST(ReplyParser, TaggedStringsArriveByteForByte) {
  EXPECT_EQ(xml("s", "    if x:\n\treturn\n"), R"(f{"s": "    if x:\n\treturn\n"})");
  EXPECT_EQ(xml("s", "\n\r\n"), R"(f{"s": "\n\r\n"})");
  EXPECT_EQ(xml("s", ""), R"(f{"s": ""})");
  for (const std::string text : {"007", "7", "true", "null", "[1]", "a</parameter>b", "</function> x",
                                 "</tool_call> x", "<parameter=n>", "</think>"}) {
    EXPECT_EQ(xml("s", text), "f{\"s\": \"" + text + "\"}");
  }
}

TEST(ReplyParser, TaggedValuesTakeTheSchemasTypes) {
  EXPECT_EQ(xml("n", "7"), R"(f{"n": 7})");
  EXPECT_EQ(xml("n", "many"), R"(f{"n": "many"})");
  EXPECT_EQ(xml("x", " 1.50 "), R"(f{"x": 1.50})");
  EXPECT_EQ(xml("b", "True"), R"(f{"b": true})");
  EXPECT_EQ(xml("t", "1"), R"(f{"t": "1"})");
  EXPECT_EQ(xml("a", "['x', None]"), R"(f{"a": ["x", null]})");
  EXPECT_EQ(xml("maybe", "null"), R"(f{"maybe": null})");
  EXPECT_EQ(xml("maybe", "12"), R"(f{"maybe": "12"})");
  EXPECT_EQ(xml("either", "12"), R"(f{"either": 12})");
  EXPECT_EQ(xml("either", "1.5"), R"(f{"either": "1.5"})");
  EXPECT_EQ(xml("loop", "{}"), R"(f{"loop": {}})");
  EXPECT_EQ(xml("unknown", "007"), R"(f{"unknown": "007"})");
}

TEST(ReplyParser, JsonOfTheWrongTypeTakesTheSchemas) {
  EXPECT_EQ(hermes(R"({"n": "7", "s": 7, "b": "false", "a": "[1]", "either": "7", "x": "a"})"),
            R"(f{"n": 7, "s": "7", "b": false, "a": [1], "either": "7", "x": "a"})");
  EXPECT_EQ(hermes(R"({"o": {"n": "7", "s": 7}})"), R"(f{"o": {"n": "7", "s": 7}})");
}

TEST(ReplyParser, NestedArgumentsKeepTheirValuesInEverySyntax) {
  for (const auto& [syntax, call] : kNestedCalls) EXPECT_EQ(read(syntax, call), "f" + kNested);
  const std::string marked = R"({"s": "}</tool_call> <think> \ud83d\ude00\u00e9\/", "": ""})";
  EXPECT_EQ(hermes(marked), "f" + marked);
}

TEST(ReplyParser, SeveralCallsMayStandAmongText) {
  const std::string call = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
  EXPECT_EQ(read(CallSyntax::hermes, "Well.\n\n" + call + "\n" + call + "\nDone.\n"),
            "‹Well.›g{}g{}‹\nDone.\n›");
  EXPECT_EQ(read(CallSyntax::gemma4,
                 "<|tool_call>call:g{}<tool_call|><|tool_call>call:f{n:1}<tool_call|><|tool_response>"),
            R"(g{}f{"n": 1})");
  EXPECT_EQ(read(CallSyntax::mistral,
                 R"([TOOL_CALLS] [{"name": "g", "arguments": {}}, {"name": "f", "arguments": {}}])"),
            "g{}f{}");
  EXPECT_EQ(read(CallSyntax::mistral, "[TOOL_CALLS]g[ARGS]{}[TOOL_CALLS]f[ARGS]{}"), "g{}f{}");
  EXPECT_EQ(read(CallSyntax::mistral_args, "[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{}"), "g{}");
  EXPECT_EQ(read(CallSyntax::llama3,
                 R"(<|python_tag|>{"name": "g", "parameters": {}}; {"name": "f", "parameters": {}})"),
            "g{}f{}");
  ReplyForm form = form_of(CallSyntax::hermes);
  form.parallel_calls = false;
  EXPECT_EQ(read(form, call + call), "g{}‹" + call + "›");
  form.tools.clear();
  EXPECT_EQ(read(form, call), "‹" + call + "›");
}

TEST(ReplyParser, ACallMayEndTheTurnInsideTheReasoning) {
  const std::string call = xml_call("n", "1");
  const ReplyForm form = form_of(CallSyntax::qwen_xml, ReplyStart::in_reasoning);
  EXPECT_EQ(read(form, "So.\n" + call + "\n" + call + "\n"), R"(«So.»f{"n": 1}f{"n": 1})");
  EXPECT_EQ(read(form, "Use <tool_call> now.\n" + call), R"(«Use <tool_call> now.»f{"n": 1})");
  EXPECT_EQ(
      read(CallSyntax::gemma4, "<|channel>thought\nSo.<|tool_call>call:g{}<tool_call|><|tool_response>"),
      "«So.»g{}");
  // Any other call there is only a thought.
  EXPECT_EQ(read(form, call + "\n</think>\nNo."), "«" + call + "»‹No.›");
  EXPECT_EQ(read(form, call + " or not"), "«" + call + " or not»");
  EXPECT_EQ(read(form, call, kCut), "«" + call + "»");
  for (const std::string text :
       {"<tool_call><function=h></function></tool_call>", "<tool_call><function=f><parameter=s>a"}) {
    EXPECT_EQ(read(form, text), "«" + text + "»");
    EXPECT_EQ(read(form, text + "</think>No."), "«" + text + "»‹No.›");
  }
}

TEST(ReplyParser, ChannelsGoWhereTheyAreAddressed) {
  const auto harmony = [](const std::string& text) { return read(CallSyntax::harmony, text); };
  const std::string thought = "<|channel|>analysis<|message|>So.<|end|><|start|>assistant";
  EXPECT_EQ(harmony(thought + "<|channel|>final<|message|>Yes.<|return|>"), "«So.»‹Yes.›");
  EXPECT_EQ(harmony(thought + " to=functions.g<|channel|>commentary json<|message|>{}<|call|>"), "«So.»g{}");
  EXPECT_EQ(harmony(thought + thought + "<|channel|>final <|constrain|>JSON<|message|>{}"), "«So.\nSo.»‹{}›");
  EXPECT_EQ(harmony("<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant<|channel|>analysis "
                    "to=g code<|message|>{}"),
            "‹Looking.›g{}");
  EXPECT_EQ(
      harmony("<|channel|>analysis<|message|>So.<|channel|>commentary to=functions.g<|message|><|call|>"),
      "«So.»g{}");
  EXPECT_EQ(harmony("<|channel|>analysis to=python code<|message|>print(1)<|call|>"), "«print(1)»");
  EXPECT_EQ(harmony("<|channel|>final Yes, it is."), "‹Yes, it is.›");
  EXPECT_EQ(harmony(" to=functions.g<|message|>not JSON<|call|>"), "g{}‹not JSON›");
}

TEST(ReplyParser, ACallThatIsCutShortIsNeverPatched) {
  for (const auto& [syntax, call] : kNestedCalls) {
    const ReplyForm form = form_of(syntax);
    for (size_t size = 0; size <= call.size(); ++size) {
      const std::string_view text = std::string_view(call).substr(0, size);
      const std::string result = show(parse(form, text, size, 1, kCut));
      ASSERT_EQ(show(parse(form, text, 0, 1, kCut)), result) << text;
      if (result.empty() || result.starts_with("‹")) continue;  // The name has not come yet.
      ASSERT_TRUE(("f" + kNested).starts_with(result)) << text << " gave " << result;
      if (size < call.rfind('\\')) {
        ASSERT_TRUE(try_json_value(result.substr(1)).is_undefined()) << text;
      }
    }
  }
  EXPECT_EQ(read(CallSyntax::hermes, "<tool_call>\n{\"name\": \"f", kCut), "‹\n{\"name\": \"f›");
  EXPECT_EQ(read(CallSyntax::qwen_xml, "<tool_call><function=f><parameter=n>12", kCut), R"(f{"n": 12)");
}

TEST(ReplyParser, AFileStreamsAfterTheName) {
  const std::vector<std::pair<CallSyntax, std::string_view>> openings{
      {CallSyntax::hermes, R"(<tool_call>{"name": "f", "arguments": {"s": ")"},
      {CallSyntax::qwen_xml, "<tool_call><function=f><parameter=s>\n"},
      {CallSyntax::qwen_xml, "<tool_call><function=f><parameter=maybe>\n"},
      {CallSyntax::qwen_xml, "<tool_call><function=f><parameter=a>\n[\""},
      {CallSyntax::harmony, R"( to=functions.f<|channel|>commentary<|message|>{"s": ")"},
      {CallSyntax::gemma4, "<|tool_call>call:f{s:<|\"|>"},
      {CallSyntax::llama3, R"({"name": "f", "parameters": {"s": ")"},
      {CallSyntax::glm47, "<tool_call>f<arg_key>s</arg_key><arg_value>"},
      {CallSyntax::lfm2, "<|tool_call_start|>[f(s='"},
      {CallSyntax::deepseek_v31, R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"s": ")"},
      {CallSyntax::mistral, R"([TOOL_CALLS][{"name": "f", "arguments": {"s": ")"}};
  for (const auto& [syntax, opening] : openings) {
    ReplyParser parser(form_of(syntax));
    EXPECT_EQ(parser.push(opening).at(0).kind, Kind::call);
    parser.push(std::string(500, 'a'));
    EXPECT_EQ(show(parser.push("int main() { return 0;")), "int main() { return 0;") << opening;
  }
}

TEST(ReplyParser, SlipsInArgumentsAreMended) {
  EXPECT_EQ(hermes("{'s': 'it\\'s', n: 1, \"b\": True,}"), R"(f{"s": "it's", "n": 1, "b": true})");
  EXPECT_EQ(hermes("{\"s\": \"a\nb \\d \\ud800\" \"n\": 1}"), R"(f{"s": "a\nb \\d \ufffd", "n": 1})");
  EXPECT_EQ(hermes(R"({"s": "say "hi" now"})"), R"(f{"s": "say \"hi\" now"})");
  EXPECT_EQ(hermes(R"({"a": [1, 2})"), R"(f{"a": [1, 2]})");
  EXPECT_EQ(hermes(R"({"s": New York, "n": })"), R"(f{"s": "New York", "n": null})");
  EXPECT_EQ(hermes(R"({"s": "open})"), R"(f{"s": "open"})");
  EXPECT_EQ(hermes(R"("{\"n\": 1}")"), R"(f{"n": 1})");
  EXPECT_EQ(hermes("null"), "f{}");
  EXPECT_EQ(hermes("[1]"), "f{}‹[1]›");
}

TEST(ReplyParser, MendingInventsNoArguments) {
  const auto gemma = [](std::string arguments) {  // ` stands for its quote
    for (size_t at = arguments.find('`'); at != std::string::npos; at = arguments.find('`'))
      arguments.replace(at, 1, "<|\"|>");
    return read(CallSyntax::gemma4, "<|tool_call>call:f{" + arguments + "}<tool_call|>");
  };
  EXPECT_EQ(gemma("s:Lyon, France`"), R"(f{"s": "Lyon, France"})");
  EXPECT_EQ(gemma("s:Lyon, France,n:1"), R"(f{"s": "Lyon, France", "n": 1})");
  EXPECT_EQ(gemma("n:1,new:2,s:1, note: {a}\n\"b\"`,b:true"),
            R"(f{"n": 1, "new": 2, "s": "1, note: {a}\n\"b\"", "b": true})");
  EXPECT_EQ(gemma("s:[draft] a, b`"), R"(f{"s": "[draft] a, b"})");
  EXPECT_EQ(gemma("s:a,maybe:b, c`"), R"(f{"s": "a", "maybe": "b, c"})");
  EXPECT_EQ(gemma("s:a,new:`, c`"), R"(f{"s": "a", "new": ", c"})");
  EXPECT_EQ(gemma("a:[Lyon, France`,`Oslo`]"), R"(f{"a": ["Lyon, France", "Oslo"]})");
  EXPECT_EQ(gemma("a:[x, y]"), R"(f{"a": ["x", "y"]})");
  EXPECT_EQ(gemma("s:`Lyon,maybe:`x`"), R"(f{"s": "Lyon", "maybe": "x"})");
  EXPECT_EQ(gemma("s:`Lyon,maybe:`"), R"(f{"s": "Lyon,maybe:"})");
  EXPECT_EQ(gemma("maybe:null,two words:1"), R"(f{"maybe": null, "two words": 1})");
  EXPECT_EQ(gemma("n:1,000"), R"(f{"n": "1,000"})");
  EXPECT_EQ(hermes(R"({"s": Lyon, France", "n": 1})"), R"(f{"s": "Lyon, France", "n": 1})");
  EXPECT_EQ(hermes(R"({"s": "Lyon, "maybe": "x"})"), R"(f{"s": "Lyon", "maybe": "x"})");
  EXPECT_EQ(hermes(R"({"s": "say "hi", then go"})"), R"(f{"s": "say \"hi\", then go"})");
}

TEST(ReplyParser, MarkersThatHaveTokensAreNotFoundByTheirSpelling) {
  for (const auto& [syntax, call] : kNestedCalls) {
    ReplyForm form = form_of(syntax, ReplyStart::in_reasoning);
    form.marker_tokens = ReplyParser::find_marker_tokens(form, [](std::string_view) { return true; });
    std::string quoted = "So " + call;
    for (const std::string& marker : form.marker_tokens) quoted += marker;
    ReplyParser parser(form);
    Pieces pieces;
    append(pieces, parser.push(quoted));
    append(pieces, parser.push_marker(form.syntax.reasoning_close));
    append(pieces, parser.push(quoted));
    append(pieces, parser.finish(/*turn_ended=*/true));
    EXPECT_EQ(show(pieces), "«" + quoted + "»‹" + quoted + "›");
  }
}

TEST(ReplyParser, SlipsAroundArgumentsAreMended) {
  for (const std::string_view text : {
           R"(<tool_call>{"name": "f", "arguments": {"n": 1}})",
           R"(<tool_call>{"name": "f", "arguments": {"n": 1</tool_call>)",
           R"(<tool_call>{"name": "f", "arguments": {"n": 1}}}</tool_call>)",
           R"(<tool_call>{"arguments": {"n": "1"}, "name": "f"}</tool_call>)",
           R"(<tool_call>[{"name": "functions.f", "parameters": {"n": 1}}]</tool_call>)",
           R"(<tool_call>{"name": "f", "n": 1}</tool_call>)",
           R"(<tool_call>{"type": "function", "function": {"name": "f", "arguments": {"n": 1}}}</tool_call>)",
           R"({"name": "f", "arguments": {"n": 1}})",
           "```json\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n```",
           R"(<function=f>{"n": 1}</function>)",
           "<function=f>\n<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>",
           "<tool_call>\n<function=\"f\">\n<parameter=n>1\n</function>\n</tool_call>",
           "<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n</tool_call>",
       }) {
    EXPECT_EQ(read(CallSyntax::hermes, text), R"(f{"n": 1})") << text;
  }
  EXPECT_EQ(xml("s", "a\n<parameter=n>\n1"), R"(f{"s": "a", "n": 1})");
  EXPECT_EQ(read(CallSyntax::hermes, R"(<tool_call>{"name": "unheard_of"}</tool_call>)"), "unheard_of{}");
}

TEST(ReplyParser, WhatIsNoCallIsText) {
  for (const std::string text :
       {"Write <tool_call> first.", "<tool_call>\n{\"a\": 1}\n</tool_call>", "<tool_call></tool_call>",
        "<tool_call>f(1)", "<function=h>", R"({"name": "strict", "arguments": {}})"}) {
    EXPECT_EQ(read(CallSyntax::hermes, text), "‹" + text + "›");
  }
  EXPECT_EQ(read(CallSyntax::llama3, "<|python_tag|>print(1)"), "‹print(1)›");
}

TEST(ReplyParser, MarkersInAJsonAnswerAreText) {
  const std::string answer =
      R"({"a": "\"<tool_call>{\"name\": \"g\"} <|end|> <|channel>thought <|tool_response>\\"})";
  for (const auto& [syntax, call] : kNestedCalls) {
    ReplyForm form = form_of(syntax);
    form.json_answer = true;
    EXPECT_EQ(read(form, answer), "‹" + answer + "›");
    EXPECT_EQ(read(form, call), "f" + kNested);
  }
}

TEST(ReplyParser, NestingIsBounded) {
  ReplyParser parser(form_of(CallSyntax::gemma4));
  parser.push("<|tool_call>call:f{a:" + std::string(63, '['));
  EXPECT_ERROR(parser.push("["), ErrorCode::unsupported, "64 levels");
  ReplyParser tagged(form_of(CallSyntax::qwen_xml));
  tagged.push("<function=f><parameter=a>" + std::string(63, '['));
  EXPECT_ERROR(tagged.push("["), ErrorCode::unsupported, "64 levels");
  const std::string deep = R"({"parameters": )" + std::string(70, '[');
  EXPECT_EQ(read(CallSyntax::llama3, deep), "‹" + deep + "›");
  const std::string thought = "<|tool_call>call:f{a:" + std::string(70, '[');
  EXPECT_EQ(read(CallSyntax::gemma4, "<|channel>thought" + thought), "«" + thought + "»");
}

TEST(ReplyParser, ArgumentsInsideAStringAreBoundedToo) {
  const std::string deep = std::string(64, '[') + std::string(64, ']');
  EXPECT_EQ(hermes(R"({"a": ")" + deep + "\"}"), R"(f{"a": ")" + deep + "\"}");
  const std::string thought = R"(<tool_call>{"name": "f", "arguments": "{a: )" + deep + '"';
  EXPECT_EQ(read(CallSyntax::hermes, "<think>" + thought), "«" + thought + "»");
}

TEST(ReplyParser, WhatOnlyLooksLikeJsonIsAString) {
  EXPECT_EQ(hermes(R"({"x": 1e999, "n": -})"), R"(f{"x": "1e999", "n": "-"})");
  EXPECT_EQ(xml("a", "\uFEFF[1]"), "f{\"a\": \"\uFEFF[1]\"}");
}

TEST(ReplyParser, ALongWordIsNotCutInsideACharacter) {
  std::string name;
  while (name.size() < 2 * ReplyInput::kLongestRun) name += "€";
  EXPECT_EQ(find_invalid_utf8(read(CallSyntax::harmony, " to=" + name)), std::string::npos);
}

TEST(ReplyParser, TextThatWasTriedAsACallIsNotTriedAgain) {
  const std::string rest = R"({a:"x <tool_call>g{})";
  EXPECT_EQ(read(CallSyntax::hermes, "<tool_call>g{}" + rest), "g{}‹" + rest + "›");
}

TEST(ReplyParser, ALongNameIsNoToolsName) {
  std::string text = R"({"name": ")";
  for (int i = 0; i < 100'000; ++i) text += "functions.";
  text += R"(f", "arguments": {}})";
  EXPECT_TRUE(show(parse(form_of(CallSyntax::hermes), text, text.size(), 1, true)) == "‹" + text + "›");
}

TEST(ReplyParser, AnArgumentKeepsATypeThatAnotherBranchAllows) {
  ReplyForm form = form_of(CallSyntax::gemma4);
  for (
      const char* schema :
      {R"({"anyOf": [{"properties": {"a": {"type": "string"}}}, {"patternProperties": {"a": {"const": 1}}}]})",
       R"({"anyOf": [{"properties": {"a": {"type": "string"}}}, {}], "additionalProperties": {"const": 1}})"}) {
    form.tools[0].parameters = schema;
    EXPECT_EQ(read(form, "<|tool_call>call:f{a:1}"), R"(f{"a": 1})") << schema;
  }
}

TEST(ReplyParser, TypesAreFoundInLongListsAndBehindEscapedReferences) {
  std::string choices;
  for (int i = 0; i < 1000; ++i) choices += fmt::format(R"({{"const": "{}"}},)", i);
  ReplyForm form = form_of(CallSyntax::qwen_xml);
  form.tools[0].parameters =
      R"({"properties": {"s": {"$ref": "#/$defs/a~1b%20c"}}, "$defs": {"a/b c": {"oneOf": [)" + choices +
      R"({"type": "null"}]}}})";
  EXPECT_EQ(read(form, xml_call("s", "7")), R"(f{"s": "7"})");
}

}  // namespace
}  // namespace ingot
