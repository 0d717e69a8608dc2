// Requests with LoRA adapters. `reference_test.cpp` holds their logprobs to peft's and mlx-lm's.
#include <algorithm>

#include "engine/fixtures.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

const std::filesystem::path kTunedBase = "tests/fixtures/qwen3";
const std::vector<Adapter> kTwoAdapters{{"all", "tests/adapters/qwen3"},
                                        {"head", "tests/adapters/qwen3_head"}};

GenerateOptions greedy_with(const std::string& adapter, int tokens) {
  GenerateOptions options = greedy(tokens);
  options.adapter = adapter;
  return options;
}

std::vector<float> logprobs_from(const Reply& reply) {
  std::vector<float> logprobs;
  for (const ScoredToken& token : reply.tokens) logprobs.push_back(token.logprob);
  return logprobs;
}

TEST(Adapters, NeverShareACachedPrefix) {
  for (const auto& [base, adapter] :
       {std::pair(kTunedBase, "qwen3"), {"tests/fixtures/qwen3_next", "qwen3_next"}}) {
    const std::filesystem::path folder = std::filesystem::path("tests/adapters") / adapter;
    const Model model = cpu_engine().load(base, {.adapters = {{"a", folder}, {"b", folder}}});
    const std::vector<Token> prompt = some_tokens(100, 1);
    for (const int cached : {0, 99}) {
      for (const char* scope : {"", "alice"}) {
        for (const char* name : {"a", "", "b"}) {
          GenerateOptions options = greedy_with(name, 2);
          options.cache_scope = scope;
          EXPECT_EQ(model.generate(prompt, options).collect().usage.cached_tokens, cached) << scope << name;
        }
      }
    }
  }
}

TEST(Adapters, ShareStepsAndKeepTheirBitsOnAQuantizedBase) {
  const LoadOptions options{.quantize = Quantization::int4, .adapters = kTwoAdapters};
  const std::vector<std::string> names{"all", "", "head", "all", "head", ""};
  const auto start = [&](const Model& model, int i) {
    return model.generate(some_tokens(20 + 9 * i, i / 3), greedy_with(names[i], 200));
  };
  const Model alone = cpu_engine().load(kTunedBase, options);
  std::vector<std::vector<float>> expected;
  for (int i = 0; i < std::ssize(names); ++i) expected.push_back(logprobs_from(start(alone, i).collect()));

  // On a busy machine, one request may end before this thread has started the next.
  const Model model = cpu_engine().load(kTunedBase, options);
  const auto has_shared = [&] {
    return model.stats().total_steps < model.stats().total_generated_tokens / 3;
  };
  for (int round = 0; round < 20 && !has_shared(); ++round) {
    std::vector<Generation> generations;
    for (int i = 0; i < std::ssize(names); ++i) generations.push_back(start(model, i));
    for (size_t i = 0; i < names.size(); ++i) EXPECT_EQ(logprobs_from(generations[i].collect()), expected[i]);
  }
  EXPECT_TRUE(has_shared());
}

TEST(Adapters, ASessionAndItsForksKeepTheirs) {
  const Model model = cpu_engine().load(kTunedBase, {.adapters = kTwoAdapters});
  const std::vector<Token> prompt = some_tokens(40, 2);
  const StepOptions step{.sampling = Sampling{.temperature = 0}};
  for (const char* name : {"all", "", "head"}) {
    const Reply reply = model.generate(prompt, greedy_with(name, 2)).collect();
    Session session = model.open_session("", name);
    EXPECT_EQ(session.prefill(prompt, step).next.logprob, reply.tokens[0].logprob);
    EXPECT_EQ(session.fork().decode(reply.tokens[0].token, step).next.logprob, reply.tokens[1].logprob);
  }
}

TEST(Adapters, GuessesChangeNoReply) {
  const std::filesystem::path drafter = "tests/fixtures/qwen3_5_mtp";
  const std::vector<Adapter> adapters{{"a", "tests/adapters/qwen3_5_mtp"}};
  const auto reply_of = [](const Model& model) {
    return logprobs_from(model.generate(some_tokens(30, 3), greedy_with("a", 120)).collect());
  };
  const std::vector<float> plain =
      reply_of(cpu_engine().load(drafter, {.speculate = false, .adapters = adapters}));
  // By the draft layer, and by a draft model.
  for (const std::filesystem::path& draft : {std::filesystem::path(), drafter}) {
    const Model model = cpu_engine().load(drafter, {.draft = draft, .adapters = adapters});
    EXPECT_EQ(reply_of(model), plain);
    EXPECT_GT(model.stats().total_drafted_tokens, 0);
  }
}

TEST(Adapters, AnUnknownNameIsRefusedWithTheList) {
  const Model model = cpu_engine().load(kTunedBase, {.adapters = kTwoAdapters});
  EXPECT_ERROR(model.generate("a", greedy_with("tail", 1)), ErrorCode::invalid_argument,
               "tail; the model was loaded with all, head");
  EXPECT_ERROR(model.open_session("", "tail"), ErrorCode::invalid_argument, "no adapter tail");
  EXPECT_ERROR(cpu_engine().load(kTunedBase).generate("a", greedy_with("all", 1)),
               ErrorCode::invalid_argument, "with none");
}

TEST(Adapters, AreInspectedAndCounted) {
  const Engine engine = cpu_engine();
  const Inspection base = engine.inspect(kTunedBase);
  const Inspection tuned = engine.inspect(kTunedBase, {.adapters = kTwoAdapters});
  ASSERT_EQ(tuned.adapters.size(), 2);
  EXPECT_TRUE(tuned.adapters[0].starts_with("all: ranks 1 to 7 on 14 projections, ")) << tuned.adapters[0];
  EXPECT_GT(tuned.weight_bytes - base.weight_bytes,
            std::filesystem::file_size("tests/adapters/qwen3/adapter_model.safetensors"));
  EXPECT_EQ(engine.load(kTunedBase, {.adapters = kTwoAdapters}).inspection().weight_bytes,
            tuned.weight_bytes);
}

TEST(Adapters, AnotherChatTemplateIsPointedOut) {
  const TempFolder folder;
  std::filesystem::copy("tests/adapters/qwen3", folder.path());
  const auto mentions_template = [&] {
    const std::vector<std::string> notices =
        cpu_engine().inspect(kTunedBase, {.adapters = {{"a", folder.path()}}}).notices;
    return std::ranges::count(notices, "adapter a has a chat template of its own, which is not used") == 1;
  };
  EXPECT_FALSE(mentions_template());
  std::filesystem::copy(kTunedBase / "tokenizer_config.json", folder.path());
  EXPECT_FALSE(mentions_template());
  folder.write("chat_template.jinja", "{{ messages[0].content }}");
  EXPECT_TRUE(mentions_template());
}

}  // namespace
}  // namespace ingot
