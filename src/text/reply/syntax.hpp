// How a model writes its reply. The chat template shows it; the parser reads it and grammars enforce it.
#pragma once

#include <string>

namespace ingot {

/// How a model calls a tool, here `f` with `{"s": "x", "n": [1]}`. Any marker may be one added token, special
/// or not, an end token, or ordinary text. An end token follows the last call.
enum class CallSyntax {
  none,
  /// `<tool_call>\n{"name": "f", "arguments": {"s": "x", "n": [1]}}\n</tool_call>`, with `\n` between calls.
  hermes,
  /// `<tool_call>\n<function=f>\n<parameter=s>\nx\n</parameter>\n<parameter=n>\n[1]\n</parameter>\n` and
  /// `</function>\n</tool_call>`, with `\n` between calls. Strings are bare, and other values are JSON.
  qwen_xml,
  /// `<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"s": "x", "n": [1]}<|call|>`, or with
  /// ` to=functions.f` before the channel. The answer is `<|channel|>final<|message|>text<|return|>`. The
  /// prompt ends with `<|start|>assistant`, and `<|end|><|start|>assistant` stands between messages.
  harmony,
  /// `<|tool_call>call:f{n:[1],s:<|"|>x<|"|>}<tool_call|>`, with nothing between calls. Keys are bare, and
  /// strings have no escapes. The model may end its turn with `<|tool_response>`.
  gemma4,
  /// `{"name": "f", "parameters": {"s": "x", "n": [1]}}` as the whole answer, perhaps after `<|python_tag|>`.
  llama3,
  /// `[TOOL_CALLS][{"name": "f", "arguments": {"s": "x", "n": [1]}}]`, with `, ` between calls in the list.
  mistral,
  /// `[TOOL_CALLS]f[ARGS]{"s": "x", "n": [1]}`, with nothing between calls. `[CALL_ID]` and an id may follow
  /// `f`.
  mistral_args,
  /// `<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>x</arg_value>\n<arg_key>n</arg_key>\n` and
  /// `<arg_value>[1]</arg_value>\n</tool_call>`. A line break leads each call, the reasoning and the answer.
  /// Strings are bare, and other values are JSON. The turn ends with `<|observation|>` or `<|user|>`.
  glm45,
  /// The same without the line breaks.
  glm47,
  /// `<|tool_call_start|>[f(s="x", n=[1])]<|tool_call_end|>`, with `, ` between calls in the list. Values are
  /// Python's or JSON's literals, and some models escape nothing in a string.
  lfm2,
  /// `<TOOLCALL>[{"name": "f", "arguments": {"s": "x", "n": [1]}}]</TOOLCALL>`, with `, ` between calls.
  nemotron,
  /// The same list between `<|tool_call|>` and `<|/tool_call|>`.
  phi4,
  /// Between `<｜tool▁calls▁begin｜>` and `<｜tool▁calls▁end｜>`, with `\n` between calls:
  /// `<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n`, the arguments as fenced JSON, and
  /// `<｜tool▁call▁end｜>`.
  deepseek_v3,
  /// Between the same two, with nothing between calls:
  /// `<｜tool▁call▁begin｜>f<｜tool▁sep｜>{"s": "x", "n": [1]}<｜tool▁call▁end｜>`.
  deepseek_v31,
};

inline bool is_glm(CallSyntax syntax) {
  return syntax == CallSyntax::glm45 || syntax == CallSyntax::glm47;
}

inline bool is_deepseek(CallSyntax syntax) {
  return syntax == CallSyntax::deepseek_v3 || syntax == CallSyntax::deepseek_v31;
}

/// Where the prompt leaves the model.
enum class ReplyStart {
  before_reasoning,  ///< It may open its reasoning, or answer at once.
  in_reasoning,      ///< The prompt has opened the reasoning.
  answer,            ///< The model does not reason, or the prompt has closed the reasoning.
  after_reasoning,   ///< The prompt has closed it, and leaves the white space after that to the model.
};

struct ReplySyntax {
  CallSyntax calls = CallSyntax::none;
  /// `<think>` and `</think>`; `<|channel>thought` and `<channel|>`; or `<|channel|>analysis<|message|>` and
  /// `<|end|>`. Empty if the model does not reason. White space around either marker belongs to neither text.
  std::string reasoning_open;
  std::string reasoning_close;
  ReplyStart start = ReplyStart::answer;
};

}  // namespace ingot
