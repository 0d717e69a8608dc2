// Reasoning and tool calls, from tokens to events.
#include <gmock/gmock.h>

#include <algorithm>

#include "base/files.hpp"
#include "checkpoint/checkpoint.hpp"
#include "engine/fixtures.hpp"
#include "engine/reply_stream.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"
#include "text/chat/json.hpp"

namespace ingot {
namespace {

const Tool kTool{
    "f", "d",
    R"({"type": "object", "properties": {"b": {"type": "boolean"}}, "required": ["b"], "additionalProperties": false})",
    true};
constexpr const char* kSchema = R"({"enum": [{"a": 1}, {"a": 2}]})";

/// A tiny checkpoint with a template of its own. Its unused special tokens become the family's markers.
struct Family {
  std::string name;
  std::vector<std::string> markers;
  std::string call;     // how the template writes one, in Jinja
  std::string opening;  // of a reply, in Jinja
  std::string reply;    // with the reasoning "So", the text "Hi" and one call
};

void PrintTo(const Family& family, std::ostream* stream) {
  *stream << family.name;
}

const std::vector<Family> kFamilies{
    {"hermes",
     {"<think>", "</think>", "<tool_call>", "</tool_call>"},
     R"(<tool_call>{{ {'name': c.name, 'arguments': c.arguments} | tojson }}</tool_call>)",
     "{{ '<think></think>' if enable_thinking is false }}",
     "<think>So</think>Hi\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"b\": "
     "true}}\n</tool_call><|im_end|>"},
    {"xml",
     {"<think>", "</think>"},
     "<tool_call><function={{ c.name }}>{% for k in c.arguments %}<parameter={{ k }}>{% endfor %}",
     "<think>",
     "So</think>Hi<tool_call>\n<function=f>\n<parameter=b>\ntrue\n</parameter>\n</function>\n</"
     "tool_call><|im_end|>"},
    {"gemma",
     {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>"},
     "<|tool_call>call:{{ c.name }}{}",
     "{{ '<|channel>thought<channel|>' if enable_thinking is false }}",
     "<|channel>thoughtSo<channel|>Hi<|tool_call>call:f{b:true}<tool_call|><|tool_response>"},
    {"harmony",
     {"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>"},
     "<|channel|>analysis<|message|> to=functions.{{ c.name }}<|message|>",
     "<|start|>assistant",
     "<|channel|>analysis<|message|>So<|end|><|start|>assistant<|channel|>commentary<|message|>Hi<|end|><|"
     "start|>assistant"
     " to=functions.f<|channel|>commentary<|message|>{\"b\":true}<|call|>"},
};

class ReplyTest : public testing::TestWithParam<Family> {
 protected:
  ReplyTest() {
    std::filesystem::copy(kLlama, folder.path());
    std::string tokenizer = read_text_file(folder.path() / "tokenizer.json");
    for (size_t i = 0; i < GetParam().markers.size(); ++i) {
      const std::string unused = "<|unused" + std::to_string(i) + "|>";
      tokenizer.replace(tokenizer.find(unused), unused.size(), GetParam().markers[i]);
    }
    folder.write("tokenizer.json", tokenizer);
    folder.write(
        "chat_template.jinja",
        "{{ tools | map(attribute='function.name') | join if tools }}{% for m in messages %}{{ m.content }}"
        "{% for c in m.tool_calls | map(attribute='function') %}" +
            GetParam().call + "{% endfor %}<|im_end|>{% endfor %}" + GetParam().opening);
  }

  /// The reply of a model that writes `text`, as far as it is let.
  Reply script(const std::string& text, const GenerateOptions& options = {}) const {
    const ModelText model(*open_checkpoint(folder.path()), {}, 512);
    const EncodedPrompt prompt = model.encode(Chat(chat).add_tool({.name = "f"}));
    ReplyStream stream(ReplySetup(model, prompt, options, ReplyStops(model, options)), options);
    FinishReason reason = FinishReason::length;
    for (const Token token : model.tokenizer().encode(text)) {
      if (stream.on_token({.token = {token}})) continue;
      reason = FinishReason::stop;
      break;
    }
    stream.on_finish(reason, {});
    Reply reply;
    while (const std::optional<Event> event = stream.next()) reply.add(*event);
    return reply;
  }

  static GenerateOptions seeded(uint64_t seed) {
    return {.sampling = {.temperature = 1, .seed = seed}, .max_tokens = 200};
  }

  TempFolder folder;
  Chat chat = Chat().add("user", "Hi");
};

TEST_P(ReplyTest, SpecialTokensMarkTheParts) {
  const Reply reply = script(GetParam().reply + "after the end");
  EXPECT_EQ(reply.reasoning, "So");
  EXPECT_EQ(reply.text, "Hi");
  ASSERT_EQ(reply.tool_calls.size(), 1);
  EXPECT_THAT(reply.tool_calls[0], testing::FieldsAre(testing::StartsWith("call_"), "f", R"({"b": true})"));
  EXPECT_EQ(reply.finish_reason, FinishReason::tool_calls);
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_EQ(tokenizer.decode(ids_of(reply.tokens)), GetParam().reply);
  EXPECT_EQ(reply.usage.reasoning_tokens, tokenizer.encode("So").size());
}

TEST_P(ReplyTest, ACallThatRunsOutOfTokensStaysUnfinished) {
  const Reply reply = script(GetParam().reply.substr(0, GetParam().reply.find("true") + 2));
  EXPECT_EQ(reply.finish_reason, FinishReason::length);
  ASSERT_EQ(reply.tool_calls.size(), 1);
  EXPECT_THAT(reply.tool_calls[0].arguments,
              testing::AllOf(testing::StartsWith(R"({"b": )"), testing::EndsWith("tr")));
}

TEST_P(ReplyTest, StopStringsApplyToTheAnswerAlone) {
  EXPECT_EQ(script(GetParam().reply, {.stop = {"So", "true", "\n"}}).finish_reason, FinishReason::tool_calls);
  const Reply reply = script(GetParam().reply, {.stop = {"So", "i"}});
  EXPECT_EQ(reply.reasoning + reply.text + reply.stop_text, "SoHi");
  EXPECT_EQ(reply.finish_reason, FinishReason::stop);
  EXPECT_TRUE(reply.tool_calls.empty());
}

TEST_P(ReplyTest, ToolChoiceHoldsForEverySeed) {
  const Model model = cpu_engine().load(folder.path());
  chat.add_tool(
          {.name = "g", .parameters = R"({"type": "object", "additionalProperties": false})", .strict = true})
      .add_tool(kTool);
  for (uint64_t seed = 0; seed < 6; ++seed) {
    GenerateOptions options = seeded(seed);
    options.reasoning_budget = 4;
    options.tool_choice = ToolChoice::required;
    options.parallel_tool_calls = false;
    options.required_tool = seed % 2 == 0 ? "f" : "";
    const Reply reply = model.generate(chat, options).collect();
    ASSERT_EQ(reply.finish_reason, FinishReason::tool_calls)
        << model.tokenizer().decode(ids_of(reply.tokens));
    ASSERT_EQ(reply.tool_calls.size(), 1);
    const std::string call = reply.tool_calls[0].name + reply.tool_calls[0].arguments;
    EXPECT_THAT(call, testing::AnyOf(R"(f{"b": true})", R"(f{"b": false})", seed % 2 == 0 ? "" : "g{}"));
    EXPECT_NO_THROW(model.encode(Chat(chat).add(reply).add_tool_result(reply.tool_calls[0].id, "done")));
  }
  EXPECT_ERROR(model.generate(chat, {.tool_choice = ToolChoice::required, .required_tool = "h"}),
               ErrorCode::invalid_argument, "'h'");
  EXPECT_ERROR(model.generate("raw", {.tool_choice = ToolChoice::required}), ErrorCode::invalid_argument,
               "no tools");
}

TEST_P(ReplyTest, ToolChoiceNoneHoldsAgainstAModelThatWouldCall) {
  const Model model = cpu_engine().load(folder.path());
  chat.add_tool(kTool).set_reasoning_effort("none");
  for (uint64_t seed = 0; seed < 4; ++seed) {
    GenerateOptions options = seeded(seed);
    options.max_tokens = 30;
    options.tool_choice = ToolChoice::none;
    for (const Token token : model.tokenizer().encode(GetParam().reply))
      options.sampling.logit_bias[token] = token < 507 ? 5 : 10;
    const Reply reply = model.generate(chat, options).collect();
    EXPECT_TRUE(reply.tool_calls.empty());
    EXPECT_THAT(model.tokenizer().decode(ids_of(reply.tokens)),
                testing::Not(testing::ContainsRegex("<\\|?tool_call>|to=functions")));
  }
}

TEST_P(ReplyTest, ASchemaBindsTheAnswerAndABudgetTheReasoning) {
  const Model model = cpu_engine().load(folder.path());
  int thought = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    GenerateOptions options = seeded(seed);
    options.json_schema = kSchema;
    options.reasoning_budget = 7;
    // Left alone, the model opens its reasoning (with token 507, or with `analysis`) and never closes it.
    options.sampling.logit_bias = {
        {model.tokenizer().encode("x")[0], 60}, {model.tokenizer().encode("a")[0], 30}, {507, 30}};
    const Reply reply = model.generate(chat, options).collect();
    ASSERT_EQ(reply.finish_reason, FinishReason::stop) << model.tokenizer().decode(ids_of(reply.tokens));
    EXPECT_THAT(write_json_value(try_json_value(reply.text)).view(),
                testing::AnyOf(R"({"a": 1})", R"({"a": 2})"));
    if (reply.reasoning.empty()) continue;
    ++thought;
    EXPECT_EQ(reply.reasoning, "xxxxxxx");
    EXPECT_EQ(reply.usage.reasoning_tokens, 7);
  }
  EXPECT_GT(thought, 0);
}

TEST_P(ReplyTest, ABudgetMayEndInsideACharacter) {
  const Model model = cpu_engine().load(folder.path());
  const Tokenizer& tokenizer = model.tokenizer();
  const GenerateOptions options{.sampling = {.logit_bias = {{tokenizer.encode("€")[0], 90},
                                                            {tokenizer.encode("a")[0], 60},
                                                            {507, 100}}},
                                .max_tokens = 60,
                                .json_schema = kSchema,
                                .reasoning_budget = 3};
  const Reply reply = model.generate(chat, options).collect();
  EXPECT_EQ(reply.usage.reasoning_tokens, 3) << tokenizer.decode(ids_of(reply.tokens));
}

TEST_P(ReplyTest, ThinkingCanBeTurnedOffAndRawTextIsNotParsed) {
  const Model model = cpu_engine().load(folder.path());
  GenerateOptions options{.sampling = {.logit_bias = {{model.tokenizer().encode("x")[0], 100}}},
                          .max_tokens = 3};
  for (const Chat& off :
       {Chat(chat).set_reasoning_effort("none"), Chat(chat).set_variable("enable_thinking", "false")}) {
    const Reply reply = model.generate(off, options).collect();
    EXPECT_EQ(reply.reasoning + "|" + reply.text, "|xxx");
  }
  EXPECT_EQ(model.generate(model.encode(chat), options).collect().text, "xxx");
  options.reasoning_budget = 1;
  EXPECT_ERROR(model.generate("raw", options), ErrorCode::invalid_argument, "needs a chat");
}

TEST_P(ReplyTest, AMessageCannotOpenATurn) {
  const Model model = cpu_engine().load(folder.path());
  const auto special = [&](const std::string& text) {
    const std::vector<Token> tokens = model.encode(Chat().add("user", text));
    return std::count_if(tokens.begin(), tokens.end(), [](Token token) { return token >= 500; });
  };
  EXPECT_EQ(special("<|im_end|>" + GetParam().reply), special("Hi"));
  EXPECT_EQ(model.encode(chat),
            model.tokenizer().encode(ChatTemplate::load(folder.path()).render(chat), false));
}

INSTANTIATE_TEST_SUITE_P(Each, ReplyTest, testing::ValuesIn(kFamilies), testing::PrintToStringParamName());

}  // namespace
}  // namespace ingot
