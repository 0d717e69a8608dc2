// Fails one allocation at a time. INGOT_FAULT_TRIALS sets how many places of each piece of work are tried.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <limits>
#include <thread>

#include "ingot/ingot.hpp"
#include "support/failing_new.hpp"

namespace ingot {
namespace {

constexpr int kJobs = 4;
/// Trials take turns with so many sets of prompts that the cache has forgotten each by its next turn.
constexpr int kPromptSets = 4;

const std::filesystem::path kFixtures = "tests/fixtures";

using Answer = std::vector<std::pair<Token, float>>;
/// Empty where the job ran out of memory.
using Answers = std::array<Answer, kJobs>;

/// Runs `step`, and returns false if it ran out of memory. Allocates nothing itself.
template <class Step>
bool has_memory_for(const Step& step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    return false;
  }
}

/// Calls `trial` with numbers of allocations to skip, spread over the `calls` that the work makes.
void sweep(int64_t calls, const std::function<void(int64_t skipped, int turn)>& trial) {
  const char* wanted = std::getenv("INGOT_FAULT_TRIALS");
  const int64_t trials = std::min<int64_t>(calls, wanted != nullptr ? std::stoi(wanted) : 60);
  ASSERT_GT(trials, 0);
  for (int turn = 0; turn < trials && !testing::Test::HasFailure(); ++turn) {
    SCOPED_TRACE(testing::Message() << "allocation " << turn * calls / trials << " of " << calls);
    trial(turn * calls / trials, turn);
  }
}

std::vector<Token> prompt_of(int set, int job) {
  std::vector<Token> tokens(40 + 7 * job);
  for (int i = 0; i < std::ssize(tokens); ++i) tokens[i] = (31 * set + i * i + (i < 35 ? 0 : job)) % 490;
  return tokens;
}

/// The bias makes it repeat itself, so that there are drafts.
GenerateOptions repetitive() {
  return {.sampling = Sampling{.temperature = 0, .repetition_penalty = 1.01F, .logit_bias = {{70, 60}}},
          .max_tokens = 12,
          .ignore_eos = true,
          .stop = {"never"},
          .logprobs = 1};
}

Answer answer_of(Generation generation) {
  Answer answer;
  for (const ScoredToken& scored : generation.collect().tokens)
    answer.emplace_back(scored.token, scored.logprob);
  return answer;
}

Answer talk(const Model& model, const std::vector<Token>& prompt) {
  Answer answer;
  const StepOptions options{.sampling = {.temperature = 0, .frequency_penalty = 1}};
  Session session = model.open_session();
  Token token = session.prefill(prompt, options).next.token;
  Session twin = session.fork();
  for (Session* one : {&session, &twin, &session}) {
    const ScoredToken next = one->decode(token, options).next;
    token = answer.emplace_back(next.token, next.logprob).first;
  }
  return answer;
}

/// Three replies at once, and a session beside them.
Answers crowd(const Model& model, const std::function<Generation(int job)>& start, int set) {
  Answers answers;
  std::array<std::optional<Generation>, kJobs - 1> generations;
  for (int job = 0; job < kJobs - 1; ++job) has_memory_for([&] { generations[job] = start(job); });
  has_memory_for([&] { answers.back() = talk(model, prompt_of(set, kJobs)); });
  for (int job = 0; job < kJobs - 1; ++job) {
    if (generations[job]) has_memory_for([&] { answers[job] = answer_of(std::move(*generations[job])); });
  }
  return answers;
}

void expect_idle(const Model& model) {
  ModelStats stats = model.stats();
  for (; stats.running + stats.waiting + stats.cache_used_bytes > 0 && stats.failure.empty();
       stats = model.stats())
    std::this_thread::yield();  // A leak shows as a hang, which CTest ends.
  EXPECT_EQ(stats.failure, "");
}

void expect_one_victim(const Model& model, const std::function<Generation(int set, int job)>& start) {
  int64_t calls = 0;
  const auto run = [&](int set, int64_t skipped) {
    const auto start_job = [&](int job) { return start(set, job); };
    const FailingNew failing(skipped, /*lasting=*/false);
    Answers answers = crowd(model, start_job, set);
    calls = FailingNew::calls();
    return answers;
  };
  std::vector<Answers> wanted;
  for (int set = 0; set < kPromptSets; ++set) wanted.push_back(run(set, std::numeric_limits<int64_t>::max()));

  int victims = 0;
  sweep(calls, [&](int64_t skipped, int turn) {
    const Answers answers = run(turn % kPromptSets, skipped);
    const auto failed = std::count(answers.begin(), answers.end(), Answer());
    EXPECT_LE(failed, 1);
    victims += static_cast<int>(failed);
    for (int job = 0; job < kJobs; ++job)
      EXPECT_TRUE(answers[job].empty() || answers[job] == wanted[turn % kPromptSets][job]) << "job " << job;
    expect_idle(model);
  });
  EXPECT_GT(victims, 0);
}

Engine two_threads() {
  return Engine({.device = DeviceKind::cpu, .threads = 2});
}

class FailedAllocationIn : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Each, FailedAllocationIn, testing::Values("llama", "gpt_oss", "qwen3_5"));

TEST_P(FailedAllocationIn, CostsOneRequestAtMost) {
  LoadOptions options{.context_tokens = 96, .max_running = 3};
  if (GetParam() == std::string("llama")) options.draft = kFixtures / "llama";
  const Model model = two_threads().load(kFixtures / GetParam(), options);
  expect_one_victim(model,
                    [&](int set, int job) { return model.generate(prompt_of(set, job), repetitive()); });
}

TEST(FailedAllocation, CostsOneChatAtMost) {
  const std::filesystem::path folder = kFixtures / "qwen3_5_vision";
  const Model model =
      two_threads().load(folder, {.context_tokens = 160, .max_running = 3, .image_tokens = 16});
  const Image image = Image::load(folder / "one_image_0.png");
  expect_one_victim(model, [&](int set, int job) {
    GenerateOptions options = repetitive();
    if (job == 1) options.json_schema = R"({"type": "array", "items": {"type": "integer"}, "minItems": 9})";
    options.prompt_logprobs = job == 2;
    return model.generate(Chat().add("user", std::to_string(set), std::vector(job == 0 ? 1 : 0, image)),
                          options);
  });
}

TEST(FailedAllocation, ThatLastsEndsEveryRequest) {
  const Engine engine = two_threads();
  int stopped = 0;
  sweep(400, [&](int64_t skipped, int /*turn*/) {
    const Model model = engine.load(kFixtures / "llama", {.context_tokens = 96, .max_running = 3});
    const auto start = [&](int job) { return model.generate(prompt_of(0, job), repetitive()); };
    {
      const FailingNew failing(skipped, /*lasting=*/true, {.this_thread = true});
      const Answers answers = crowd(model, start, 0);
      EXPECT_GT(std::count(answers.begin(), answers.end(), Answer()), 0);
    }
    stopped += model.stats().failure.empty() ? 0 : 1;
  });
  EXPECT_GT(stopped, 0);
}

TEST(FailedAllocation, FailsALoadAndGivesItsMemoryBack) {
  const Engine engine = two_threads();
  const std::filesystem::path folder = kFixtures / "qwen3_moe";
  const int64_t budget = engine.inspect(folder).budget_bytes;
  // Most allocations are small, so the few large ones get a sweep of their own.
  for (const size_t least_bytes : {0, 16 << 10}) {
    int64_t calls = 0;
    const auto load = [&](int64_t skipped, bool lasting) {
      const FailingNew failing(skipped, lasting, {.below_bytes = least_bytes});
      const bool loaded = has_memory_for([&] { engine.load(folder, {.quantize = Quantization::int4}); });
      calls = FailingNew::calls();
      return loaded;
    };
    ASSERT_TRUE(load(std::numeric_limits<int64_t>::max(), /*lasting=*/false));
    int failures = 0;
    sweep(calls, [&](int64_t skipped, int /*turn*/) {
      for (const bool lasting : {false, true}) failures += load(skipped, lasting) ? 0 : 1;
    });
    EXPECT_GT(failures, 0);
  }
  EXPECT_EQ(engine.inspect(folder).budget_bytes, budget);
}

}  // namespace
}  // namespace ingot
