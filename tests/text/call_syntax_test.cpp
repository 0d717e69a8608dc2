// What is peculiar to the calls of GLM, LFM2, Nemotron and DeepSeek.
#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "text/shown_replies.hpp"

namespace ingot {
namespace {

/// Each of `pieces` is one token, in a vocabulary that has every marker.
std::string read_tokens(CallSyntax calls, std::initializer_list<std::string_view> pieces) {
  ReplyForm form = form_of(calls);
  form.marker_tokens = ReplyParser::find_marker_tokens(form, [](std::string_view) { return true; });
  ReplyParser parser(form);
  std::vector<ReplyPiece> all;
  for (const std::string_view piece : pieces)
    append(all, parser.reads(piece) ? parser.push_marker(piece) : parser.push(piece));
  append(all, parser.finish(/*turn_ended=*/true));
  return show(all);
}

std::string glm(std::string_view key, std::string_view value) {
  return read(CallSyntax::glm45,
              fmt::format("<tool_call>f\n<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n</tool_call>", key,
                          value));
}

std::string python(std::string_view calls) {
  return read(CallSyntax::lfm2, fmt::format("<|tool_call_start|>{}<|tool_call_end|>", calls));
}

/// In each of the calls, `|` stands for the separator.
std::string deepseek(std::initializer_list<std::string_view> calls, std::string_view between = "") {
  std::string text = "<｜tool▁calls▁begin｜>";
  for (const std::string_view& call : calls) {
    const size_t bar = call.find('|');
    text += fmt::format("{}<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
                        &call == calls.begin() ? "" : between, call.substr(0, bar), call.substr(bar + 1));
  }
  return read(CallSyntax::deepseek_v3, text + "<｜tool▁calls▁end｜>");
}

TEST(GlmCalls, ValuesAreTypedByTheSchemaAndKeptByteForByte) {
  EXPECT_EQ(glm("s", "\n  007\n"), R"(f{"s": "\n  007\n"})");
  EXPECT_EQ(glm("s", ""), R"(f{"s": ""})");
  EXPECT_EQ(glm("s", "[1]"), R"(f{"s": "[1]"})");
  EXPECT_EQ(glm("s", "a</arg_value> b</tool_call> c"), R"(f{"s": "a</arg_value> b</tool_call> c"})");
  EXPECT_EQ(glm("n", "7"), R"(f{"n": 7})");
  EXPECT_EQ(glm("b", "True"), R"(f{"b": true})");
  EXPECT_EQ(glm("maybe", "null"), R"(f{"maybe": null})");
  EXPECT_EQ(glm(" not listed ", "{\"k\": 1}"), R"(f{"not listed": {"k": 1}})");
}

TEST(GlmCalls, AWholeTurn) {
  EXPECT_EQ(read(CallSyntax::glm45,
                 "\n<think>So.</think>\nWell.\n<tool_call>g\n</tool_call>\n<tool_call>other\n"
                 "<arg_key>k</arg_key>\n<arg_value>1</arg_value>\n</tool_call><|observation|>"),
            R"(«So.»‹Well.›g{}other{"k": 1})");
  EXPECT_EQ(read(form_of(CallSyntax::glm47, ReplyStart::in_reasoning), "So.</think>Yes.<|user|>"),
            "«So.»‹Yes.›");
  EXPECT_EQ(read(form_of(CallSyntax::glm45, ReplyStart::after_reasoning), "\n  Yes."), "‹  Yes.›");
  for (const std::string_view end : {"<|observation|>", "<|user|>"}) {
    ReplyParser parser(form_of(CallSyntax::glm47));
    parser.push_marker(end);
    EXPECT_TRUE(parser.ends_turn(end) && parser.turn_ended());
  }
}

TEST(GlmCalls, SlipsAreMended) {
  const auto call = [](const std::string& text) { return read(CallSyntax::glm47, "<tool_call>" + text); };
  EXPECT_EQ(call("f<arg_key>s</arg_key><arg_value>x</tool_call><tool_call>g"), R"(f{"s": "x"}g{})");
  EXPECT_EQ(call("f<arg_key>s</arg_key><arg_value>x<arg_key>n<arg_value>1"), R"(f{"s": "x", "n": 1})");
  EXPECT_EQ(call("f<arg_key>s</arg_key>x</arg_value></tool_call>"), R"(f{"s": "x"})");
  EXPECT_EQ(call("f\n{\"n\": \"1\"}</tool_call>"), R"(f{"n": 1})");
  EXPECT_EQ(call(R"({"name": "f", "arguments": {}}</tool_call>)"), "f{}");
  EXPECT_EQ(call("f<arg_key>lost</tool_call>"), "f{}‹<arg_key>lost›");
  EXPECT_EQ(call(" is a tag"), "‹<tool_call> is a tag›");
}

TEST(GlmCalls, OnlyATokenIsAMarker) {
  EXPECT_EQ(
      read_tokens(CallSyntax::glm47, {"<tool_call>", "f", "<arg_key>", "s", "</arg_key>", "<arg_value>",
                                      "a</arg_value></tool_call><|user|>", "</arg_value>", "</tool_call>"}),
      R"(f{"s": "a</arg_value></tool_call><|user|>"})");
}

TEST(GlmCalls, TheTokenThatEndsTheTurnIsInNoValue) {
  EXPECT_EQ(read_tokens(CallSyntax::glm47, {"<tool_call>", "f", "<arg_key>", "s", "</arg_key>", "<arg_value>",
                                            "x", "</tool_call>", "<|observation|>"}),
            R"(f{"s": "x"})");
  EXPECT_EQ(read_tokens(CallSyntax::glm47, {"<tool_call>", "f", "<arg_key>", "a", "</arg_key>", "<arg_value>",
                                            "[\"x", "<|observation|>"}),
            R"(f{"a": ["x"]})");
  EXPECT_EQ(read_tokens(CallSyntax::glm47,
                        {"<think>", "So.", "<tool_call>", "g", "</tool_call>", "<|observation|>"}),
            "«So.»g{}");
}

TEST(PythonCalls, LiteralsBecomeJson) {
  EXPECT_EQ(python("[f(b=True, maybe=None, x=-1.5), g(), other(my key = false,)]"),
            R"(f{"b": true, "maybe": null, "x": -1.5}g{}other{"my key": false})");
  EXPECT_EQ(python("[f(a=(1, ('x', 2), 'y'), o={'k': (None,)})]"),
            R"(f{"a": [1, ["x", 2], "y"], "o": {"k": [null]}})");
  EXPECT_EQ(python(R"([f(s='\x01\xe9\U0001f600\'\d')])"), R"(f{"s": "\u0001\u00e9\ud83d\ude00'\\d"})");
  EXPECT_EQ(python(R"([f(s="""a", n=1""", t='')])"), R"(f{"s": "a\", n=1", "t": ""})");
  EXPECT_EQ(python(R"([f(s=7, t=", ", n="7")])"), R"(f{"s": "7", "t": ", ", "n": 7})");
}

TEST(PythonCalls, AWordThatIsCutShortStaysAsItWasWritten) {
  EXPECT_EQ(read(CallSyntax::lfm2, "<|tool_call_start|>[f(a=[True, No", kCut), R"(f{"a": [true, No)");
}

TEST(PythonCalls, AStringMayHaveNoEscapes) {
  EXPECT_EQ(python("[f(s='it's\n['a', 'b']: print('c'), d', n=1)]"),
            R"(f{"s": "it's\n['a', 'b']: print('c'), d", "n": 1})");
  EXPECT_EQ(python("[f(s='print('a')'), g()]"), R"x(f{"s": "print('a')"}g{})x");
}

TEST(PythonCalls, SlipsLoseNothing) {
  EXPECT_EQ(python("f(n=1)"), R"(f{"n": 1})");
  EXPECT_EQ(python("[f(n=, s=New York, b=)]"), R"(f{"n": null, "s": "New York", "b": null})");
  EXPECT_EQ(python("[f(s='open)]"), R"(f{"s": "open"})");
  EXPECT_EQ(python("[f(a=[1, 2]"), R"(f{"a": [1, 2]})");
  EXPECT_EQ(python("[f('a b', (1, 2), n=1)]"), R"(f{"n": 1}‹'a b', (1, 2)›)");
  EXPECT_EQ(python(R"([{"name": "f", "arguments": {"n": 1}}])"), R"(f{"n": 1})");
  EXPECT_EQ(read(CallSyntax::lfm2, "<|tool_call_start|>[g()]<|tool_call_end|>See f(x)."), "g{}‹See f(x).›");
  ReplyParser parser(form_of(CallSyntax::lfm2));
  EXPECT_ERROR(parser.push("<|tool_call_start|>[f(a=" + std::string(100, '(')), ErrorCode::unsupported,
               "64 levels");
}

TEST(PythonCalls, WithoutItsMarkerAListMustNameAnOfferedTool) {
  EXPECT_EQ(read(CallSyntax::lfm2, "[f(s='x')] I will look."), R"(f{"s": "x"}‹I will look.›)");
  for (const std::string text : {"[other(n=1)]", "[strict()]", "f(n=1)", "```\n[f(n=1)]\n```"})
    EXPECT_EQ(read(CallSyntax::lfm2, text), "‹" + text + "›");
  EXPECT_EQ(read(CallSyntax::hermes, "[f(n=1)]"), "‹[f(n=1)]›");
}

TEST(NemotronCalls, AListFollowsTheReasoningAndTheText) {
  EXPECT_EQ(read(form_of(CallSyntax::nemotron, ReplyStart::in_reasoning),
                 "So.\n</think>\n\nWell.\n<TOOLCALL>[{\"name\": \"g\", \"arguments\": {}}, "
                 R"({"name": "f", "arguments": "{\"n\": 1}"}]</TOOLCALL>)"
                 "\n"),
            R"(«So.»‹Well.›g{}f{"n": 1})");
  EXPECT_EQ(read(CallSyntax::nemotron, "I use <TOOLCALL> tags."), "‹I use <TOOLCALL> tags.›");
}

TEST(DeepSeekCalls, BothFormsAreRead) {
  EXPECT_EQ(
      deepseek({"function|f\n```json\n{\"s\": \"```\"}\n```", "function|other\n```json\n{}\n```"}, "\n"),
      R"(f{"s": "```"}other{})");
  EXPECT_EQ(deepseek({R"(f|{"n": "7"})", "g|", "function|{}"}), R"(f{"n": 7}g{}function{})");
}

TEST(DeepSeekCalls, SlipsAreMended) {
  EXPECT_EQ(deepseek({"function|f\n```json\n{\"a\": [1\n```", "function|g\n{}"}), R"(f{"a": [1]}g{})");
  EXPECT_EQ(deepseek({R"(f|{"n": 1)", "g|{}"}), R"(f{"n": 1}g{})");
  EXPECT_EQ(deepseek({"function|f\n```json\n{\"s\": \"open\n```"}), R"(f{"s": "open"})");
}

}  // namespace
}  // namespace ingot
