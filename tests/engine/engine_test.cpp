#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "device/mlx/mlx_device.hpp"
#include "engine/fixtures.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(Engine, IsDeterministicOrRefuses) {
  EXPECT_THAT(Engine({.device = DeviceKind::cpu, .deterministic = true}).device_name(),
              testing::StartsWith("cpu"));
  EXPECT_ERROR(Engine({.device = DeviceKind::mlx, .deterministic = true}), ErrorCode::unsupported,
               "cannot be deterministic");
}

TEST(Engine, RefusesBadOptions) {
#ifdef INGOT_HAS_MLX
  EXPECT_EQ(Engine().device_name().starts_with("mlx"), mlx_has_metal());
#else
  EXPECT_ERROR(Engine({.device = DeviceKind::mlx}), ErrorCode::unsupported, "not in this build");
#endif
  EXPECT_ERROR(Engine({.threads = -1}), ErrorCode::invalid_argument, "threads");
  EXPECT_ERROR(Engine({.memory_bytes = -1}), ErrorCode::invalid_argument, "memory_bytes");
  EXPECT_ERROR(cpu_engine().load(kLlama, {.max_running = -1}), ErrorCode::invalid_argument, "max_running");
  EXPECT_ERROR(cpu_engine().load(kLlama, {.context_tokens = 5000}), ErrorCode::invalid_argument,
               "5000 tokens was asked for, but the model allows 4096");
}

TEST(Engine, LoadingReportsOnTheCallersThreadAndCanBeCancelled) {
  const Engine engine = cpu_engine(16 * kMiB);
  Progress last;
  Monitor monitor{[&, caller = std::this_thread::get_id()](const Progress& progress) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    last = progress;
  }};
  engine.load(kLlama, {}, monitor);
  EXPECT_GT(last.total, 0);
  EXPECT_EQ(last.done, last.total);

  monitor.on_progress = [&](const Progress&) { monitor.cancel.cancel(); };
  EXPECT_ERROR(engine.load(kLlama, {}, monitor), ErrorCode::cancelled, "cancelled");
  EXPECT_EQ(engine.inspect(kLlama).budget_bytes, 16 * kMiB);
}

TEST(Engine, ModelsShareTheBudgetAndReturnIt) {
  const Engine engine = cpu_engine(4 * kMiB);
  {
    const Model model = engine.load(kLlama);
    EXPECT_ERROR(engine.load(kLlama), ErrorCode::out_of_memory, "the budget has");
    const Inspection inspection = engine.inspect(kLlama);
    EXPECT_EQ(inspection.obstacles.size(), 1);
    EXPECT_GT(inspection.weight_bytes, inspection.budget_bytes);
  }
  EXPECT_EQ(engine.load(kLlama).generate("Hello", greedy(3)).collect().tokens.size(), 3);
}

TEST(Engine, OnlyTheDefaultContextShrinksToTheBudget) {
  const Engine engine = cpu_engine(4 * kMiB);
  EXPECT_ERROR(engine.load(kLlama, {.context_tokens = 4096}), ErrorCode::out_of_memory,
               "a context of 4096 tokens");
  const Inspection inspection = engine.inspect(kLlama);
  const Model model = engine.load(kLlama);
  EXPECT_LT(model.context_tokens(), 4096);
  EXPECT_EQ(model.context_tokens(), inspection.context_tokens);
  EXPECT_LE(inspection.weight_bytes + inspection.scratch_bytes + model.stats().cache_bytes, 4 * kMiB);
  EXPECT_ERROR(model.generate(some_tokens(4000, 0)), ErrorCode::context_length_exceeded, "memory budget");
}

TEST(Engine, LoadingGivesTheNoticesThatInspectingForetells) {
  const Engine engine = cpu_engine(4 * kMiB);
  const LoadOptions options{.max_running = 500};
  const std::vector<std::string> foretold = engine.inspect(kLlama, options).notices;
  std::vector<std::string> notices;
  engine.load(kLlama, options,
              {.on_notice = [&, caller = std::this_thread::get_id()](std::string_view notice) {
                EXPECT_EQ(std::this_thread::get_id(), caller);
                notices.emplace_back(notice);
              }});
  EXPECT_THAT(notices, testing::ElementsAre(testing::HasSubstr("context is cut from 4096"),
                                            testing::HasSubstr("batch is cut from 500")));
  EXPECT_EQ(notices, foretold);
}

TEST(Engine, InspectsWhatAStepLeavesUnread) {
  const Inspection tied = cpu_engine().inspect(kLlama);
  EXPECT_EQ(tied.lookup_bytes + tied.expert_bytes, 0);
  // Every matrix of these two is bf16.
  const auto parameters_in = [](const Inspection& model, int64_t bytes) {
    return static_cast<double>(bytes * model.weights.at(0).parameters) /
           static_cast<double>(model.weight_bytes);
  };
  const Inspection routed = cpu_engine().inspect("tests/fixtures/qwen3_moe");
  EXPECT_NEAR(parameters_in(routed, routed.lookup_bytes), 512 * 128, 1);
  EXPECT_NEAR(parameters_in(routed, routed.expert_bytes), 2 * 4 * 3 * 128 * 64, 1);
  EXPECT_EQ(routed.expert_share, 2.0 / 4);
  const Inspection per_layer = cpu_engine().inspect("tests/fixtures/gemma4_e");
  EXPECT_NEAR(parameters_in(per_layer, per_layer.lookup_bytes), 512 * 5 * 32, 1);
}

TEST(Engine, ChatsThatOutgrowTheBudgetAllGoOn) {
  const Model model = cpu_engine(2 * kMiB).load(kLlama);
  const int turn = model.context_tokens() / 8;
  std::vector<std::vector<Token>> chats(4);
  for (int round = 0; round < 3; ++round) {
    std::vector<Generation> generations;
    for (std::vector<Token>& chat : chats) {
      for (const Token token : some_tokens(turn, 10 * round + static_cast<int>(generations.size())))
        chat.push_back(token);
      generations.push_back(model.generate(chat, greedy(turn)));
    }
    for (size_t i = 0; i < chats.size(); ++i) {
      for (const Token token : ids_of(generations[i].collect().tokens)) chats[i].push_back(token);
      EXPECT_EQ(chats[i].size(), 2 * turn * (round + 1));
    }
  }
  EXPECT_EQ(model.stats().cache_used_bytes, 0);
  EXPECT_LE(model.stats().cache_idle_bytes, model.stats().cache_bytes);
}

TEST(Engine, AFullQueueIsOverloaded) {
  const Model model = cpu_engine().load(kLlama, {.max_running = 1, .max_waiting = 1});
  const Generation running = model.generate("a", greedy(4000));
  const Generation waiting = model.generate("b", greedy(4000));
  EXPECT_ERROR(model.generate("c"), ErrorCode::overloaded, "queue is full");
}

TEST(Engine, RandomWeightsTakeTokensAndGiveNoText) {
  const Model model = cpu_engine().load(kLlama / "config.json", {.random_weights = true});
  const Reply reply = model.generate(some_tokens(5, 0), greedy(4)).collect();
  EXPECT_EQ(reply.tokens.size(), 4);
  EXPECT_EQ(reply.text, "");
  EXPECT_ERROR(model.tokenizer(), ErrorCode::unsupported, "no tokenizer");
  EXPECT_ERROR(model.generate("Hello"), ErrorCode::unsupported, "no tokenizer");
}

TEST(Engine, InspectDescribesAModel) {
  const Inspection floats = cpu_engine().inspect(kLlama);
  EXPECT_EQ(floats.family, "llama");
  EXPECT_EQ(floats.layers.size(), 2);
  EXPECT_EQ(floats.cache_bytes_per_token, 2 * 2 * 3 * 64 * 2);  // layers, keys and values, heads, size, bytes
  EXPECT_EQ(floats.weights.at(0).format, "bf16");
  EXPECT_TRUE(floats.obstacles.empty());
  EXPECT_LT(cpu_engine().inspect(kLlama, {.quantize = Quantization::int4}).weight_bytes,
            floats.weight_bytes / 2);
}

class SessionTest : public testing::Test {
 protected:
  const Model model = cpu_engine().load(kLlama);
  const std::vector<Token> prompt = some_tokens(45, 0);
};

TEST_F(SessionTest, StepsAsGenerateDoes) {
  GenerateOptions options = greedy(30);
  options.sampling = {.temperature = 1, .repetition_penalty = 1.3F, .frequency_penalty = 1, .seed = 5};
  const Reply reply = cpu_engine().load(kLlama).generate(prompt, options).collect();

  Session session = model.open_session();
  const StepOptions step{.sampling = options.sampling, .top = 2, .logits = true};
  session.prefill(std::span(prompt).first(20));
  Prediction prediction = session.prefill(std::span(prompt).subspan(20), step);
  for (const ScoredToken& scored : reply.tokens) {
    ASSERT_EQ(prediction.next.token, scored.token);
    EXPECT_EQ(prediction.next.logprob, scored.logprob);
    ASSERT_EQ(prediction.logits.size(), 512);
    EXPECT_EQ(prediction.logits[prediction.next.top.at(0).token],
              *std::max_element(prediction.logits.begin(), prediction.logits.end()));
    prediction = session.decode(scored.token, step);
  }
  EXPECT_EQ(session.tokens().size(), 75);
}

TEST_F(SessionTest, AForkSharesPagesAndGoesItsOwnWay) {
  Session trunk = model.open_session();
  trunk.prefill(some_tokens(300, 0));
  const int64_t one = model.stats().cache_used_bytes;
  Session branch = trunk.fork();
  const Prediction aside = branch.decode(1, {.logits = true});
  const Prediction ahead = trunk.fork().decode(2, {.logits = true});
  EXPECT_EQ(model.stats().total_cached_tokens, 600);
  EXPECT_LT(model.stats().cache_used_bytes, one * 5 / 4);
  EXPECT_EQ(trunk.decode(2, {.logits = true}).logits, ahead.logits);
  EXPECT_EQ(cpu_engine().load(kLlama).open_session().prefill(branch.tokens(), {.logits = true}).logits,
            aside.logits);
}

TEST_F(SessionTest, AStepThatThrowsChangesNothing) {
  Session session = model.open_session();
  session.prefill(prompt);
  const Prediction wanted = session.fork().decode(3, {.logits = true});

  Monitor monitor;
  monitor.on_progress = [&](const Progress& progress) {
    EXPECT_EQ(progress.total, 2000);
    monitor.cancel.cancel();
  };
  EXPECT_ERROR(session.prefill(some_tokens(2000, 1), {}, monitor), ErrorCode::cancelled, "cancelled");
  EXPECT_ERROR(session.prefill(some_tokens(4090, 1)), ErrorCode::context_length_exceeded, "4135");
  EXPECT_ERROR(session.prefill({}), ErrorCode::invalid_argument, "empty");
  EXPECT_ERROR(session.decode(512), ErrorCode::invalid_argument, "512");
  EXPECT_ERROR(session.decode(1, {.top = 21}), ErrorCode::invalid_argument, "top");
  EXPECT_EQ(session.tokens().size(), prompt.size());
  EXPECT_EQ(session.decode(3, {.logits = true}).logits, wanted.logits);
}

TEST_F(SessionTest, MoreSessionsThanFitRunOnTheirOwnThreads) {
  const LoadOptions options{.context_tokens = 100};
  const Model cramped = cpu_engine(least_budget({DeviceKind::cpu, kLlama}, options)).load(kLlama, options);
  std::vector<std::vector<Token>> replies(5);
  std::vector<std::thread> threads;
  for (int i = 0; i < 5; ++i) {
    threads.emplace_back([&, i] {
      Session session = cramped.open_session();
      replies[i].push_back(session.prefill(some_tokens(40, i)).next.token);
      while (replies[i].size() < 20) replies[i].push_back(session.decode(replies[i].back()).next.token);
    });
  }
  for (int i = 0; i < 5; ++i) {
    threads[i].join();
    EXPECT_EQ(replies[i], ids_of(model.generate(some_tokens(40, i), greedy(20)).collect().tokens));
  }
  EXPECT_EQ(cramped.stats().cache_used_bytes, 0);
}

}  // namespace
}  // namespace ingot
