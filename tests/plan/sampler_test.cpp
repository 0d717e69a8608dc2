#include "plan/sampler.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>

namespace ingot {
namespace {

using Logits = std::vector<float>;
using Tokens = std::set<Token>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
const Logits kLogits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

ScoredToken read(Logits logits, const Readout& readout, int position = 0, Token uncounted = kNoToken) {
  return read_out(logits, readout, position, uncounted).token;
}

Token greedy(const Logits& logits, SamplerSettings settings, std::vector<TokenAdjustment> adjustments,
             Token uncounted = kNoToken) {
  return read(logits, {.sampler = settings, .adjustments = std::move(adjustments)}, 0, uncounted).token;
}

Tokens reachable(const Logits& logits, const SamplerSettings& settings) {
  Tokens tokens;
  for (int position = 0; position < 1000; ++position)
    tokens.insert(read(logits, {.sampler = settings}, position).token);
  return tokens;
}

/// Pearson's statistic for draws that differ in their seed, or else in their position.
double chi_square(SamplerSettings settings, const std::vector<double>& expected, bool vary_seed) {
  constexpr int kDraws = 20000;
  std::vector<int> counts(expected.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    if (vary_seed) settings.seed = draw;
    ++counts.at(read(kLogits, {.sampler = settings}, vary_seed ? 0 : draw).token);
  }
  double sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0 || expected[i] > 0)
      sum += std::pow(counts[i] - kDraws * expected[i], 2) / (kDraws * expected[i]);
  }
  return sum;
}

TEST(Sampler, BreaksTiesTowardsTheLowerId) {
  const ScoredToken result = read({1, 3, 2, 3, 2}, {.top = 3});
  EXPECT_EQ(result.token, 1);
  ASSERT_EQ(result.top.size(), 3);
  EXPECT_EQ(result.top[0].token, 1);
  EXPECT_EQ(result.top[1].token, 3);
  EXPECT_EQ(result.top[2].token, 2);
}

TEST(Sampler, FindsTheBestAndANanAtEveryPlace) {
  for (Token place = 0; place < 37; ++place) {
    Logits logits(37, -1);
    logits[place] = 0;
    EXPECT_EQ(read(logits, {}).token, place);
    logits[place] = std::nanf("");
    EXPECT_EQ(read(logits, {}).token, kNoToken);
    EXPECT_EQ(read(logits, {.sampler = {.temperature = 1}}).token, kNoToken);
  }
}

TEST(Sampler, ReportsRawLogprobsWhateverTheOptions) {
  Logits logits = kLogits;
  for (float& logit : logits) logit += 500;
  const Logits raw = logits;
  const Readout readout{.top = kMaxTopCandidates,
                        .logits = true,
                        .sampler = {.temperature = 0.5F},
                        .adjustments = {{.token = 0, .bias = 100}}};
  const ReadoutResult result = read_out(logits, readout, 0, kNoToken);
  EXPECT_EQ(result.token.token, 0);
  EXPECT_NEAR(result.token.logprob, kLogits[0], 1e-4);
  ASSERT_EQ(result.token.top.size(), 4);
  for (const Candidate& candidate : result.token.top)
    EXPECT_NEAR(candidate.logprob, kLogits[candidate.token], 1e-4);
  EXPECT_EQ(result.logits, raw);
}

TEST(Sampler, ScoresATarget) {
  const ScoredToken result = read(kLogits, {.target = 2, .top = 0});
  EXPECT_EQ(result.token, 2);
  EXPECT_NEAR(result.logprob, kLogits[2], 1e-6);
  EXPECT_TRUE(result.top.empty());
}

TEST(Sampler, AdjustsLogitsByTheirHistory) {
  const SamplerSettings settings{
      .repetition_penalty = 2, .presence_penalty = 0.5F, .frequency_penalty = 0.25F};
  EXPECT_EQ(adjust_logit(4, {.bias = 1}, settings), 5);
  EXPECT_EQ(adjust_logit(4, {.in_prompt = 1}, settings), 2);
  EXPECT_EQ(adjust_logit(-4, {.in_prompt = 1}, settings), -8);
  EXPECT_EQ(adjust_logit(4, {.reply_count = 3, .bias = 1}, settings), 2 - 0.5 - 0.75 + 1);
  EXPECT_EQ(greedy({4, 3}, settings, {{.token = 0, .in_prompt = 1}}), 1);
}

TEST(Sampler, HonoursBans) {
  EXPECT_EQ(greedy({4, 3}, {}, {{.token = 0, .bias = -kInfinity}}), 1);
  EXPECT_EQ(greedy({4, -kInfinity}, {}, {{.token = 0, .bias = -kInfinity}}), kNoToken);
  EXPECT_EQ(reachable({0, -kInfinity, 0}, {.temperature = 100, .top_k = 3}), (Tokens{0, 2}));
}

TEST(Sampler, CountsTheUncountedTokenOnce) {
  const SamplerSettings settings{.frequency_penalty = 1};
  EXPECT_EQ(greedy({0.5F, 0}, settings, {}, 0), 1);
  EXPECT_EQ(greedy({1.5F, 0}, settings, {}, 0), 0);
  EXPECT_EQ(greedy({1.5F, 0}, settings, {{.token = 0, .reply_count = 1}}, 0), 1);
  EXPECT_EQ(greedy({3, 0}, {.presence_penalty = 2}, {{.token = 0, .reply_count = 1}}, 0), 0);
}

TEST(Sampler, KeepsWhatEachFilterKeeps) {
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_k = 99}), (Tokens{0, 1, 2, 3}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_k = 2}), (Tokens{1, 3}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_p = 1e-6F}), (Tokens{1}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_p = 0.69F}), (Tokens{1, 3}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_p = 0.71F}), (Tokens{1, 2, 3}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .min_p = 0.6F}), (Tokens{1, 3}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .min_p = 1}), (Tokens{1}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 1e-30F}), (Tokens{1}));
}

TEST(Sampler, FiltersInOrderAndKeepsTies) {
  EXPECT_EQ(reachable(kLogits, {.temperature = 1, .top_k = 2, .top_p = 0.55F}), (Tokens{1}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 0.5F, .top_p = 0.5F}), (Tokens{1}));
  EXPECT_EQ(reachable(kLogits, {.temperature = 0.5F, .min_p = 0.6F}), (Tokens{1}));
  EXPECT_EQ(reachable({1, 2, 1, 0}, {.temperature = 1, .top_k = 2}), (Tokens{0, 1, 2}));
  EXPECT_EQ(reachable({1, 1, 1, 0}, {.temperature = 1, .top_p = 0.1F}), (Tokens{0, 1, 2}));
}

TEST(Sampler, DrawsFromTheDistribution) {
  constexpr double kLimit = 16.27;  // passed once in a thousand times with three degrees of freedom
  for (const bool vary_seed : {false, true}) {
    EXPECT_LT(chi_square({.temperature = 1}, {0.1, 0.4, 0.2, 0.3}, vary_seed), kLimit);
    EXPECT_LT(chi_square({.temperature = 0.5F}, {1 / 30., 16 / 30., 4 / 30., 9 / 30.}, vary_seed), kLimit);
    EXPECT_LT(chi_square({.temperature = 1, .top_p = 0.8F}, {0, 4 / 9., 2 / 9., 3 / 9.}, vary_seed), kLimit);
  }
}

TEST(Sampler, DependsOnTheSeedAndThePositionAlone) {
  const Logits flat(10000, 0);
  const auto draw = [&](uint64_t seed, int position) {
    return read(flat, {.sampler = {.temperature = 1, .seed = seed}}, position).token;
  };
  EXPECT_EQ(draw(1, 2), draw(1, 2));
  EXPECT_EQ((Tokens{draw(1, 2), draw(1, 3), draw(2, 2), draw(2, 1)}).size(), 4);
}

}  // namespace
}  // namespace ingot
