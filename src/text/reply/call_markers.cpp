#include "text/reply/call_markers.hpp"

namespace ingot {

CallMarkers markers_of(CallSyntax syntax) {
  using Ends = decltype(CallMarkers::turn_ends);
  using Inner = decltype(CallMarkers::inner);
  switch (syntax) {
    case CallSyntax::hermes:
    case CallSyntax::qwen_xml:
      return {"<tool_call>", "</tool_call>"};
    case CallSyntax::harmony:
      return {{}, "<|"};  // This is only how its markers begin.
    case CallSyntax::gemma4:
      return {"<|tool_call>", "<tool_call|>", Ends{"<|tool_response>"}, Inner{"<|\"|>"}};
    case CallSyntax::llama3:
      return {"<|python_tag|>", {}, Ends{"<|eom_id|>"}};
    case CallSyntax::mistral:
      return {"[TOOL_CALLS]", {}};
    case CallSyntax::mistral_args:
      return {"[TOOL_CALLS]", {}, {}, Inner{"[ARGS]", "[CALL_ID]"}};
    case CallSyntax::glm45:
    case CallSyntax::glm47:
      return {"<tool_call>", "</tool_call>", Ends{"<|observation|>", "<|user|>"},
              Inner{kGlmKey, kGlmKeyEnd, kGlmValue, kGlmValueEnd}};
    case CallSyntax::lfm2:
      return {"<|tool_call_start|>", "<|tool_call_end|>"};
    case CallSyntax::nemotron:
      return {"<TOOLCALL>", "</TOOLCALL>"};
    case CallSyntax::phi4:
      return {"<|tool_call|>", "<|/tool_call|>"};
    case CallSyntax::deepseek_v3:
    case CallSyntax::deepseek_v31:
      return {"<｜tool▁calls▁begin｜>",
              "<｜tool▁calls▁end｜>",
              {},
              Inner{kDeepSeekCall, kDeepSeekSeparator, kDeepSeekCallEnd}};
    case CallSyntax::none:
      break;
  }
  return {};
}

}  // namespace ingot
