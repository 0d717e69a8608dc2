// Checkpoints on every device: against the reference, and against themselves however they are scheduled.
#include <algorithm>
#include <climits>
#include <cmath>
#include <iostream>

#include "engine/fixtures.hpp"
#include "engine/image_chats.hpp"
#include "support/required_ggml.hpp"

namespace ingot {
namespace {

/// With fewer errors or positions than these, a median or an outlier shows nothing.
constexpr size_t kLeastForMedian = 30;
constexpr size_t kLeastForOutliers = 6;

using Errors = std::vector<std::vector<double>>;  // by position

struct Probe {
  std::vector<Token> prompt;
  std::span<const float> logprobs;  // empty if the prompt is not scored
  std::span<const ScoredToken> steps;
  std::optional<Chat> chat;  // with images; `prompt` is then what it must become
};

class ReferenceTest : public TargetTest {
 protected:
  /// Each chat, and each prompt scored, again from the cache, and extended by half of its continuation.
  std::vector<Probe> probes() const {
    std::vector<Probe> all;
    for (const ImageChat& chat : chats_) all.push_back({chat.prompt, {}, chat.steps, chat.chat});
    for (const Expected::Prompt& prompt : expected.prompts) {
      const size_t half = prompt.steps.size() / 2;
      all.push_back({prompt.tokens, prompt.logprobs, prompt.steps});
      all.push_back({prompt.tokens, {}, prompt.steps});
      all.push_back({prompt.tokens, {}, std::span(prompt.steps).subspan(half)});
      for (size_t i = 0; i < half; ++i) all.back().prompt.push_back(prompt.steps[i].token);
    }
    return all;
  }

  static Generation start(const Model& model, const Probe& probe) {
    GenerateOptions options = greedy(static_cast<int>(probe.steps.size()));
    if (!GetParam().adapter.empty()) options.adapter = kAdapter;
    options.prompt_logprobs = !probe.logprobs.empty();
    return probe.chat ? model.generate(*probe.chat, options) : model.generate(probe.prompt, options);
  }

  void run_together(const Model& model) {
    const std::vector<Probe> all = probes();
    std::vector<Generation> generations;
    for (const Probe& probe : all) generations.push_back(start(model, probe));
    for (size_t i = 0; i < all.size(); ++i) compare(all[i], generations[i].collect());
  }

  /// On CUDA, runs again with the experts of some layers on the CPU, and then with all.
  void run_with_cpu_experts(LoadOptions options = {}) {
    for (const int layers : {1, INT_MAX}) {
      options.cpu_experts = layers;
      if (GetParam().device != DeviceKind::cuda ||
          engine->inspect(GetParam().folder, options).cpu_experts == 0)
        return;
      SCOPED_TRACE("with experts on the CPU");
      const Model model = load(options);
      run_together(model);
      for (const Probe& probe : probes()) compare(probe, start(model, probe).collect());
    }
  }

  void compare(const Probe& probe, const Reply& reply) {
    SCOPED_TRACE("prompt of " + std::to_string(probe.prompt.size()));
    ASSERT_EQ(reply.usage.prompt_tokens, probe.prompt.size());
    ASSERT_EQ(reply.prompt.size(), probe.logprobs.size());
    ASSERT_EQ(reply.tokens.size(), probe.steps.size());
    Errors errors;
    for (size_t i = 0; i < probe.logprobs.size(); ++i) {
      EXPECT_EQ(reply.prompt[i].token, probe.prompt[i + 1]);
      errors.push_back({std::abs(reply.prompt[i].logprob - probe.logprobs[i])});
    }
    judge(errors);

    errors.clear();
    for (size_t i = 0; i < probe.steps.size(); ++i) {
      const ScoredToken& want = probe.steps[i];
      const ScoredToken& got = reply.tokens[i];
      ASSERT_EQ(got.top.size(), 5);
      EXPECT_NEAR(got.logprob, got.top[0].logprob, 1e-3);
      errors.emplace_back();
      for (const Candidate& c : want.top) errors.back().push_back(std::abs(logprob_in(got, c) - c.logprob));
      if (got.token == want.token) continue;
      EXPECT_LE(want.top[0].logprob - logprob_in(want, {got.token, -INFINITY}), expected.each_tolerance)
          << "step " << i << " took another token without a near-tie";
      break;
    }
    judge(errors);
  }

  void judge(const Errors& positions) {
    std::vector<double> all;
    int outliers = 0;
    for (const std::vector<double>& errors : positions) {
      all.insert(all.end(), errors.begin(), errors.end());
      const auto within = [&](double error) { return error <= expected.each_tolerance; };
      outliers += std::all_of(errors.begin(), errors.end(), within) ? 0 : 1;
    }
    const double share = positions.size() >= kLeastForOutliers ? expected.outlier_share : 0;
    ASSERT_LE(outliers, std::ceil(share * static_cast<double>(positions.size())));
    std::sort(all.begin(), all.end());
    if (!all.empty()) largest_ = std::max(largest_, all.back());
    if (all.size() < kLeastForMedian) return;
    const double median = (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2;
    EXPECT_LE(median, expected.median_tolerance);
    median_ = std::max(median_, median);
  }

  void TearDown() override {
    if (IsSkipped()) return;
    std::cout << "median error " << median_ << " of " << expected.median_tolerance << ", largest " << largest_
              << " of " << expected.each_tolerance << '\n';
  }

 private:
  const std::vector<ImageChat> chats_ =
      read_image_chats(GetParam().adapter.empty() ? GetParam().folder : GetParam().adapter);
  double median_ = 0;
  double largest_ = 0;
};

INSTANTIATE_FOR_TARGETS(ReferenceTest);

TEST_P(ReferenceTest, MatchesAlone) {
  const Model model = load();
  for (const Probe& probe : probes()) compare(probe, start(model, probe).collect());
  EXPECT_GT(model.stats().total_cached_tokens, 0);
}

TEST_P(ReferenceTest, MatchesTogetherColdAndWarm) {
  const Model model = load();
  run_together(model);
  run_together(model);
  run_with_cpu_experts();
}

TEST_P(ReferenceTest, MatchesWithAnInt8CacheOfAboutHalfTheSize) {
  const LoadOptions options{.kv_type = KvType::int8};
  run_together(load(options));
  EXPECT_LT(token_bytes(engine->inspect(GetParam().folder, options)),
            0.6 * token_bytes(engine->inspect(GetParam().folder)));
}

class GgufReferenceTest : public ReferenceTest {};

INSTANTIATE_FOR(targets_in("tests/gguf"), GgufReferenceTest);

TEST_P(GgufReferenceTest, MatchesTogether) {
  // These chats were scored with fewer tokens than a GGUF file implies.
  const bool is_pooled = GetParam().folder.filename().string().starts_with("gemma4");
  const LoadOptions options{.image_tokens = is_pooled ? std::optional(70) : std::nullopt};
  if (lacks_ggml([&] { run_together(load(options)); })) GTEST_SKIP() << "no libggml-base";
  run_with_cpu_experts(options);
}

class PackedReferenceTest : public ReferenceTest {};

INSTANTIATE_FOR(targets_in("tests/packed"), PackedReferenceTest);

TEST_P(PackedReferenceTest, MatchesTogether) {
  run_together(load());
  run_with_cpu_experts();
}

class AdapterReferenceTest : public ReferenceTest {};

INSTANTIATE_FOR(adapter_targets(), AdapterReferenceTest);

TEST_P(AdapterReferenceTest, MatchesBesideTheBaseAndAnotherAdapterOnTheSamePrompts) {
  const Model model = load({.adapters = {{.name = "other", .random_rank = 5}}});
  const Expected::Prompt& prompt = expected.prompts.at(1);
  GenerateOptions options = greedy(60);
  options.prompt_logprobs = true;
  Generation base = model.generate(prompt.tokens, options);
  options.adapter = "other";
  Generation other = model.generate(prompt.tokens, options);
  run_together(model);
  EXPECT_GT(model.stats().total_cached_tokens, 0);
  EXPECT_EQ(other.collect().tokens.size(), 60);

  // The base is as it is alone, and as without adapters, where a shared expert is summed in another order.
  const Reply reply = base.collect();
  options.adapter.clear();
  options.max_tokens = 0;
  expect_same(reply.prompt, model.generate(prompt.tokens, options).collect().prompt);
  const Reply plain = engine->load(GetParam().folder).generate(prompt.tokens, options).collect();
  Errors errors;
  for (size_t i = 0; i < prompt.logprobs.size(); ++i)
    errors.push_back({std::abs(reply.prompt.at(i).logprob - plain.prompt.at(i).logprob)});
  judge(errors);

  // It would not pass for the adapter.
  double largest = 0;
  for (size_t i = 0; i < prompt.logprobs.size(); ++i)
    largest = std::max<double>(largest, std::abs(reply.prompt[i].logprob - prompt.logprobs[i]));
  EXPECT_GT(largest, 2 * expected.each_tolerance);
}

/// The same requests must give the same logprobs.
class InvarianceTest : public TargetTest {
 protected:
  static constexpr int kRequests = 6;

  /// Every other request samples.
  static Draws draws_of(int index) {
    const Sampling sampled{.temperature = 0.8F, .top_p = 0.9F, .frequency_penalty = 0.5F, .seed = index};
    return {index % 2 == 1 ? sampled : Sampling{.temperature = 0}, 5 + 17 * index};
  }

  static Generation start(const Model& model, int index, bool score_prompt) {
    GenerateOptions options = greedy(100);
    options.prompt_logprobs = score_prompt;
    options.sampling = draws_of(index).sampling;
    return model.generate(some_tokens(draws_of(index).prompt_tokens, index), options);
  }

  void expect_as_alone(const char* scenario, const Model& model, bool score_prompt) {
    std::vector<Generation> generations;
    for (int i = 0; i < kRequests; ++i) generations.push_back(start(model, i, score_prompt));
    SCOPED_TRACE(scenario);
    double largest = 0;
    for (int i = 0; i < kRequests; ++i) {
      const Reply reply = generations[i].collect();
      largest = std::max(largest, expect_same(alone_[i].tokens, reply.tokens, draws_of(i)));
      if (score_prompt) largest = std::max(largest, expect_same(alone_[i].prompt, reply.prompt));
    }
    if (largest > 0) std::cout << scenario << ": logprobs differ by at most " << largest << '\n';
  }

  /// On a busy machine, one request may end before this thread has started the next.
  void repeat_until(const char* scenario, const Model& model, bool (*happened)(const ModelStats&)) {
    for (int round = 0; round < 20 && !happened(model.stats()); ++round)
      expect_as_alone(scenario, model, true);
    EXPECT_TRUE(happened(model.stats())) << scenario;
  }

  void run_scenarios(KvType kv_type) {
    // Its tolerance holds for its own text. After random tokens, transformers' bf16 is off by up to 12 nats.
    if (!GetParam().is_exact() && GetParam().folder.filename() == "qwen3_5_mtp")
      GTEST_SKIP() << "rounding changes this trained model's answer to random tokens";
    const LoadOptions options{.kv_type = kv_type, .context_tokens = 200};
    const Model first = load(options);
    for (int i = 0; i < kRequests; ++i) alone_.push_back(start(first, i, true).collect());
    expect_as_alone("cached", first, false);
    EXPECT_GT(first.stats().total_cached_tokens, 0);
    const Model shared = load(options);
    repeat_until("batched", shared, [](const ModelStats& stats) {
      return stats.total_steps < stats.total_generated_tokens / 2;
    });

    // The least budget allows only steps of a few rows, and pages for one request at a time. Without room for
    // a second window, no second request would start.
    const Inspection sizes = engine->inspect(GetParam().folder, options);
    const Engine tight(
        GetParam().engine_options(least_budget(GetParam(), options) + 64 * sizes.window_bytes_per_token));
    const Model cramped = tight.load(GetParam().folder, options);
    cramped.generate(some_tokens(90, kRequests), greedy(0)).collect();
    EXPECT_GT(cramped.stats().total_steps, 1);
    // A sequence that holds only a window stops growing, and may never have to give way.
    if (sizes.cache_bytes_per_token == 0) return expect_as_alone("chunked", cramped, true);
    repeat_until("chunked and preempted", cramped,
                 [](const ModelStats& stats) { return stats.total_preemptions > 0; });
  }

 private:
  std::vector<Reply> alone_;
};

INSTANTIATE_FOR(scheduling_targets(), InvarianceTest);

TEST_P(InvarianceTest, SchedulingChangesNothing) {
  run_scenarios(KvType::automatic);
}

TEST_P(InvarianceTest, SchedulingChangesNothingWithAnInt8Cache) {
  run_scenarios(KvType::int8);
}

}  // namespace
}  // namespace ingot
