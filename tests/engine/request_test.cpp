// Several replies that are asked for together.
#include <set>

#include "engine/fixtures.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

constexpr const char* kTexts = R"({"items": {"minLength": 100, "maxLength": 300}, "minItems": 60})";

GenerateOptions sampled(uint64_t seed) {
  return {.sampling = {.temperature = 1, .repetition_penalty = 1.2F, .logit_bias = {{70, 2}}, .seed = seed},
          .max_tokens = 30,
          .stop = {"ab", "the"},
          .logprobs = 2};
}

TEST(PreparedRequest, EachReplyIsThatOfItsPromptAlone) {
  const Model model = cpu_engine().load(kLlama, {.max_running = 2});
  const std::vector<Prompt> prompts{Chat().add("user", "Hi"), "Once upon", some_tokens(40, 1)};
  for (const bool has_schema : {false, true}) {
    GenerateOptions options = sampled(5);
    if (has_schema) options.json_schema = kTexts;
    const PreparedRequest request = model.prepare(prompts, 3, options);
    std::vector<Generation> replies = request.start();
    ASSERT_EQ(replies.size(), 9);
    for (size_t i = 0; i < replies.size(); ++i) {
      options.sampling.seed = 5 + i % 3;
      const Reply alone =
          std::visit([&](const auto& prompt) { return model.generate(prompt, options); }, prompts[i / 3])
              .collect();
      const Reply reply = replies[i].collect();
      EXPECT_EQ(ids_of(reply.tokens), ids_of(alone.tokens));
      EXPECT_EQ(reply.tokens.back().logprob, alone.tokens.back().logprob);
      EXPECT_EQ(reply.text, alone.text);
      EXPECT_EQ(request.prompt_tokens(i / 3).size(), alone.usage.prompt_tokens);
    }
  }
}

TEST(PreparedRequest, WithoutASeedEveryReplyDiffers) {
  const std::vector<Prompt> prompts(2, "Once upon");
  const PreparedRequest request = cpu_engine().load(kLlama).prepare(
      prompts, 2, {.sampling = {.temperature = 5}, .max_tokens = 20, .ignore_eos = true});
  std::set<std::vector<Token>> replies;
  for (int round = 0; round < 2; ++round) {
    for (Generation& generation : request.start()) replies.insert(ids_of(generation.collect().tokens));
  }
  EXPECT_EQ(replies.size(), 8);
}

TEST(PreparedRequest, HoldsItsSchemaAndItsPixelsOnce) {
  const std::filesystem::path folder = "tests/fixtures/gemma4_vision";
  const Model model = cpu_engine().load(folder, {.image_tokens = 64});
  const std::vector<Prompt> texts(4, "a");
  const GenerateOptions bound{.json_schema = R"({"minLength": 5000})"};
  const int64_t schema =
      model.prepare({texts.data(), 1}, 1, bound).held_bytes() - model.prepare({texts.data(), 1}).held_bytes();
  EXPECT_GT(schema, 100'000);
  EXPECT_EQ(model.prepare(texts, 8, bound).held_bytes(), model.prepare(texts, 8).held_bytes() + schema);

  const Prompt chat = Chat().add("user", "What?", {Image::load(folder / "one_image_0.png")});
  const PreparedRequest seeing = model.prepare({&chat, 1}, 16);
  const Prompt ids = std::vector(seeing.prompt_tokens(0).begin(), seeing.prompt_tokens(0).end());
  const int64_t pixels = seeing.held_bytes() - model.prepare({&ids, 1}, 16).held_bytes();
  EXPECT_GT(pixels, 0);
  EXPECT_EQ(model.prepare({&chat, 1}).held_bytes(), model.prepare({&ids, 1}).held_bytes() + pixels);
}

TEST(PreparedRequest, StartsAllOrNone) {
  const Model model = cpu_engine().load(kLlama, {.context_tokens = 64, .max_running = 2, .max_waiting = 3});
  const std::vector<Prompt> prompts{"a", some_tokens(64, 1)};
  EXPECT_ERROR(model.prepare(prompts), ErrorCode::context_length_exceeded, "64 tokens");
  EXPECT_ERROR(model.prepare({prompts.data(), 1}, 6).start(), ErrorCode::overloaded, "3 may wait");
  EXPECT_ERROR(model.prepare({prompts.data(), 1}, 0), ErrorCode::invalid_argument, "samples");
  EXPECT_ERROR(model.prepare({}), ErrorCode::invalid_argument, "prompts");
  EXPECT_ERROR(model.prepare({prompts.data(), 1}).prompt_tokens(1), ErrorCode::invalid_argument, "index");
  EXPECT_EQ(model.stats().total_prompt_tokens, 0);
}

TEST(PreparedRequest, OneThatIsCancelledCompilesAndRunsNothing) {
  const Model model = cpu_engine().load(kLlama);
  const Prompt prompt = "a";
  const GenerateOptions options{.json_schema = kTexts};
  options.cancel.cancel();
  const PreparedRequest request = model.prepare({&prompt, 1}, 2, options);
  EXPECT_EQ(request.held_bytes(), model.prepare({&prompt, 1}, 2).held_bytes());
  for (Generation& reply : request.start()) EXPECT_EQ(reply.collect().finish_reason, FinishReason::cancelled);
  EXPECT_EQ(model.stats().total_steps, 0);
}

}  // namespace
}  // namespace ingot
