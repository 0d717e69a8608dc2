// Attention, its caches, and whole models, against the interpreter.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "checkpoint/random_weight.hpp"
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"
#include "support/expect_error.hpp"

namespace ingot::test {
namespace {

constexpr const char* kRoundsScores = "where MLX has no fused attention, it rounds the scores to bf16";

/// Runs `check(options, tolerance)` with a float cache and with an int8 one.
template <class Check>
void with_each_cache(const Tolerances& tolerances, const Check& check) {
  for (const bool int8 : {false, true}) {
    SCOPED_TRACE(int8 ? "int8 cache" : "float cache");
    check(DriverOptions{.int8_cache = int8}, int8 ? tolerances.int8_cache : tolerances.attention);
  }
}

void expect_attends(const Device& device, const Tolerances& tolerances, const Plan& plan, const Steps& steps,
                    int tokens = 1024) {
  const Logits expected = Driver(*make_interpreter(), plan, {.tokens = tokens}).run(steps);
  with_each_cache(tolerances, [&](DriverOptions options, double tolerance) {
    options.tokens = tokens;
    expect_close(Driver(device, plan, options).run(steps), expected, tolerance);
  });
}

void expect_attends(const Device& device, const Tolerances& tolerances, const AttentionOptions& attention,
                    const Steps& steps, int tokens = 1024) {
  expect_attends(device, tolerances, attention_plan(attention), steps, tokens);
}

/// Runs `check(window)` with no window, and with one that `across_pages` outgrows.
template <class Check>
void with_each_window(const Check& check) {
  for (const int window : {0, 20}) {
    SCOPED_TRACE(testing::Message() << "window " << window);
    check(window);
  }
}

WeightPtr sinks(int heads, float mean) {
  return random_weight("sinks", 1, heads, kBf16, {.mean = mean, .spread = 2});
}

/// Ends at, and crosses, the edges of pages of 16, 32 and 64 tokens.
Steps across_pages() {
  return chunks_of({1, 1, 13, 1, 1, 14, 1, 1, 30, 1, 1, 7, 2, 1}, 8);
}

TEST_P(AttentionTest, OverALatentThatIsKeyAndValue) {
  if (GetParam().starts_with("cuda")) {
    EXPECT_ERROR(Driver(device(), latent_plan(3, 6, 37)), ErrorCode::unsupported, "multiples of 8");
  } else {
    expect_attends(device(), tolerances(), latent_plan(3, 6, 37), across_pages());
  }
  expect_attends(device(), tolerances(), latent_plan(3, 8, 136), across_pages());
  expect_attends(device(), tolerances(), latent_plan(50, 16, 64), across_pages());
  expect_attends(device(), tolerances(), latent_plan(5, 64, 512), chunks_of({250, 50, 1, 1, 5}, 4));
}

TEST_P(AttentionTest, OverALatentWithSplitKeys) {
  Steps steps = chunks_of({250, 250, 1, 70, 1, 4}, 2);
  steps.push_back({{0, 1}, {1, 1}, {2, 33, 2}});
  expect_attends(device(), tolerances(), latent_plan(3, 16, 64), steps);
}

TEST_P(AttentionTest, LongSequencesHaveFrequenciesOfTheirOwn) {
  AttentionOptions options = attention_options(4, 2, 64);
  options.rope.magnitude = 1.2F;
  for (const float frequency : options.rope.frequencies)
    options.rope.long_frequencies.push_back(frequency / 3);
  const Plan plan = attention_plan(options);
  const auto run = [&](const Device& on) {
    Driver driver(on, plan);
    Logits logits;
    for (const std::vector<Chunk>& chunks :
         Steps{{{0, 40}, {1, 33}}, {{0, 1}, {1, 1}}, {{1, 1}}, {{0, 1}}, {{1, 5}}}) {
      Batch batch = driver.batch(chunks);
      for (Segment& segment : batch.segments) segment.is_long = segment.slot == 1;
      for (ReadoutResult& result : driver.submit(batch)) logits.push_back(std::move(result.logits));
    }
    return logits;
  };
  expect_close(run(device()), run(*make_interpreter()), 2 * tolerances().attention);
}

TEST_P(AttentionTest, QueriesGrowWithTheirPosition) {
  AttentionOptions options = attention_options(4, 2, 64);
  options.scale /= 2;
  options.growth = {.gain = 0.4F, .period = 11};
  expect_matches(device(), attention_plan(options), chunks_of({10, 1, 1, 70, 1, 5}), tolerances().attention);
}

TEST_P(AttentionTest, HeadSizes) {
  for (const int head_size : {32, 64, 80, 96, 128, 256}) {
    SCOPED_TRACE(head_size);
    expect_attends(device(), tolerances(), attention_options(4, 2, head_size), across_pages());
  }
}

TEST_P(AttentionTest, SharesKeys) {
  for (const auto& [heads, kv_heads] : {std::pair(3, 3), {9, 3}, {8, 2}, {7, 1}, {32, 1}}) {
    SCOPED_TRACE(testing::Message() << heads << " heads on " << kv_heads);
    expect_attends(device(), tolerances(), attention_options(heads, kv_heads, 64), across_pages());
  }
}

TEST_P(AttentionTest, NormsAndTurnsHeads) {
  AttentionOptions options = attention_options(4, 2, 128);
  options.query_norm = norm(128);
  options.key_norm = norm(128);
  expect_attends(device(), tolerances(), options, across_pages());

  SCOPED_TRACE("half of the channels turn, and grow");
  options.rope.frequencies.resize(32);
  options.rope.magnitude = 1.1F;
  options.scale *= 0.8F;
  expect_attends(device(), tolerances(), options, across_pages());
}

/// Queries and keys come straight from a table, and are scaled by a power of two, so that rounding spares
/// them.
TEST_P(AttentionTest, WithScoresOfEverySize) {
  if (GetParam().starts_with("mlx")) GTEST_SKIP() << kRoundsScores;
  for (const auto& [mean, spread] : {std::pair(0.0F, 1.0F), {0, 1.5F}, {0, 4}, {1, 0.5F}}) {
    for (const float sign : {1.0F, -1.0F}) {
      SCOPED_TRACE(testing::Message() << "mean " << mean << ", spread " << spread << ", sign " << sign);
      PlanBuilder b;
      const Value heads = b.embed(random_weight("heads", kVocabulary, 4 * 64, kBf16, {mean, spread}));
      const Value mixed = b.attention(heads, {2, 1, 64, 0, sign * std::numbers::ln2_v<float>});
      expect_matches(device(), finish(b, mixed, 2 * 64), chunks_of({130, 250}, 40), tolerances().attention);
    }
  }
}

TEST_P(AttentionTest, Windows) {
  for (const int window : {1, 5, 32, 33, 100}) {
    SCOPED_TRACE(window);
    expect_attends(device(), tolerances(), attention_options(2, 1, 64, window),
                   chunks_of({1, 3, 70, 1, 1, 170, 1, 20, 1, 1, 100, 1}));
  }
}

TEST_P(AttentionTest, OverThousandsOfKeys) {
  Steps steps = chunks_of({255, 1, 1, 250, 250, 250, 16, 1, 1, 250, 250, 250, 250, 22, 1, 1, 1}, 2);
  steps.push_back({{1, 1}, {0, 1}});
  steps.push_back({{0, 1}, {1, 40}});
  for (const int window : {0, 700}) {
    SCOPED_TRACE(window);
    expect_attends(device(), tolerances(), attention_options(2, 1, 64, window), steps, 2100);
  }
}

TEST_P(AttentionTest, OfLongChunksInEveryHeadSize) {
  if (GetParam().starts_with("mlx")) GTEST_SKIP() << kRoundsScores;
  for (const int head_size : {72, 256, 512}) {
    for (const int window : {0, 150}) {
      SCOPED_TRACE(testing::Message() << "heads of " << head_size << ", window " << window);
      AttentionOptions options = attention_options(2, 1, head_size, window);
      options.gated = window > 0;
      expect_attends(device(), tolerances(), options, chunks_of({193, 66, 250}));
    }
  }
}

/// More heads of tiles than a GPU has multiprocessors.
TEST_P(AttentionTest, OfManyHeadsAndSegments) {
  expect_attends(device(), tolerances(), attention_options(72, 3, 16),
                 {{{0, 131}, {1, 2}, {2, 65}}, {{1, 120}, {0, 70}, {2, 1}, {3, 9}}});
}

TEST_P(AttentionTest, Sinks) {
  with_each_window([&](int window) {
    AttentionOptions options = attention_options(16, 2, 64, window);
    options.sinks = sinks(16, 2);
    expect_attends(device(), tolerances(), options, across_pages());
  });
}

TEST_P(AttentionTest, CountsASinkOnceOverThousandsOfKeys) {
  Steps steps = chunks_of({255, 1, 1, 250, 250, 250, 16, 1, 1, 250, 250, 250, 1, 1}, 2);
  steps.push_back({{1, 1}, {0, 1}});
  for (const int window : {0, 700}) {
    SCOPED_TRACE(window);
    AttentionOptions options = attention_options(2, 1, 32, window);
    options.scale /= 2;
    options.sinks = sinks(2, 6);  // about as heavy as all the keys together
    expect_attends(device(), tolerances(), options, steps, 1800);
  }
}

TEST_P(AttentionTest, NormsValues) {
  with_each_window([&](int window) {
    AttentionOptions options = attention_options(4, 2, 128, window);
    options.value_norm = norm(128);
    expect_attends(device(), tolerances(), options, across_pages());
  });
}

TEST_P(AttentionTest, Gates) {
  with_each_window([&](int window) {
    AttentionOptions options = attention_options(6, 2, window > 0 ? 64 : 256, window);
    options.gated = true;
    options.rope.frequencies.resize(options.head_size / 8);
    expect_attends(device(), tolerances(), options, across_pages());
  });
}

TEST_P(AttentionTest, GatesWithSplitKeys) {
  AttentionOptions options = attention_options(2, 1, 64);
  options.gated = true;
  expect_attends(device(), tolerances(), options, chunks_of({250, 250, 250, 1, 1}, 2));
}

TEST_P(AttentionTest, HeadsOf512WithZeroFrequencies) {
  with_each_window([&](int window) {
    AttentionOptions options = attention_options(window > 0 ? 2 : 8, 1, 512, window);
    options.query_norm = norm(512);
    options.key_norm = norm(512);
    options.value_norm = norm(512);
    std::fill(options.rope.frequencies.begin() + 64, options.rope.frequencies.end(), 0.0F);
    expect_attends(device(), tolerances(), options,
                   window > 0 ? across_pages() : chunks_of({1, 33, 1, 5}, 4));
  });
  expect_attends(device(), tolerances(), attention_options(1, 1, 512), chunks_of({250, 50, 1, 1}, 2));
}

TEST_P(AttentionTest, SharesCaches) {
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  std::vector<Value> results;
  for (const bool shares : {false, true}) {
    for (const int cache : {0, 1}) {
      const int size = cache == 0 ? 32 : 64;
      AttentionOptions options = attention_options(128 / size, 2 - cache, size, cache == 0 ? 20 : 0);
      options.query_norm = norm(size);
      options.shared_cache = shares ? cache : -1;
      results.push_back(b.attention(b.linear(x, {projection(shares ? 128 : 256, 64)}), options));
    }
  }
  const Plan plan =
      finish(b, b.add(b.add(results[0], results[1], 0.25F), b.add(results[2], results[3])), 128);
  expect_attends(device(), tolerances(), plan, busy_steps());
  expect_attends(device(), tolerances(), plan, chunks_of({250, 250, 30, 1, 1}, 2));
}

TEST_P(AttentionTest, PacksSequences) {
  expect_attends(device(), tolerances(), attention_options(6, 2, 64), busy_steps());
}

TEST_P(AttentionTest, ModelsWithTwoCacheGroups) {
  expect_matches(device(), model_plan(kBf16), busy_steps(), tolerances().attention);
  expect_matches(device(), model_plan(kInt4), busy_steps(), tolerances().model);
  expect_matches(device(), model_plan(kInt8), busy_steps(), tolerances().model, {.int8_cache = true});
}

TEST_P(AttentionTest, CopiesPages) {
  const Plan plan = model_plan(kBf16);
  const auto forked = [&](const Device& on, const DriverOptions& options) {
    Driver driver(on, plan, options);
    driver.run(chunks_of({75}, 0));
    driver.fork(0, 1);
    driver.fork(0, 2);
    return driver.run({{{0, 1}, {1, 1}, {2, 9}}, {{1, 1}, {0, 30}}, {{2, 1}}});
  };
  with_each_cache(tolerances(), [&](const DriverOptions& options, double tolerance) {
    expect_close(forked(device(), options), forked(*make_interpreter(), options), tolerance);
  });
}

/// Each step verifies 1 to 8 drafts for two sequences. Those that are taken back differ from what replaces
/// them.
Logits with_rejected_drafts(Driver driver) {
  driver.run({{{0, 27, 0}, {1, 60, 0}}});
  Logits logits;
  for (int step = 0; step < 16; ++step) {
    const int drafts = 1 + step % 8;
    const std::array<int, 2> rejected{drafts, step % 3 * drafts / 2};
    Batch batch = driver.batch({{2, 1}, {0, 1 + drafts}, {1, 1 + drafts}});
    for (const int sequence : {0, 1}) {
      std::fill_n(batch.tokens.rbegin() + (1 - sequence) * (1 + drafts), rejected[sequence], 0);
      driver.rewind(sequence, rejected[sequence]);
    }
    for (ReadoutResult& result : driver.submit(batch)) logits.push_back(std::move(result.logits));
    if (step % 3 == 0) logits.push_back(driver.run(chunks_of({1})).at(0));
  }
  return logits;
}

TEST_P(AttentionTest, RewritesPositionsAfterRejectedDrafts) {
  with_each_window([&](int window) {
    const Plan plan = attention_plan(attention_options(4, 2, 64, window));
    const Logits expected = with_rejected_drafts(Driver(*make_interpreter(), plan));
    with_each_cache(tolerances(), [&](const DriverOptions& options, double tolerance) {
      expect_close(with_rejected_drafts(Driver(device(), plan, options)), expected, tolerance);
    });
  });
}

/// A table whose row 0 is NaN.
class PoisonedTable final : public Weight {
 public:
  PoisonedTable() : Weight("poisoned", kVocabulary, 64, kBf16) {}

  void read(int first, int count, WeightRows& out) const override {
    clean_->read(first, count, out);
    if (first == 0) std::memset(out.data.data(), 0xff, row_bytes());
  }

 private:
  WeightPtr clean_ = table(kVocabulary, 64);
};

TEST_P(AttentionTest, StalePagesDoNotLeak) {
  for (const auto& [size, span] : {std::pair(80, 0), {80, 20}, {80, 70}, {64, 0}, {64, 20}}) {
    const int window = span;
    SCOPED_TRACE(testing::Message() << "heads of " << size << ", window " << window);
    const Plan plan =
        attention_plan(attention_options(4, 2, size, window), std::make_shared<PoisonedTable>());
    const auto after_poison = [&](const Device& on, DriverOptions options) {
      options.tokens = 256;
      options.limits.segments = 2;
      Driver driver(on, plan, options);
      driver.fill_pages(0);
      if (window > 0) {  // The page where the window starts holds NaN before it too.
        Batch batch = driver.batch({{0, 5 + window - 1, 0}});
        std::fill_n(batch.tokens.begin(), 5, 0);
        driver.submit(batch);
      }
      return driver.run({{{0, 1}}, {{0, 3}}, {{0, 1}, {1, 37}}, {{1, 1}, {0, 70}}, {{0, 1}, {1, 1}}});
    };
    with_each_cache(tolerances(), [&](const DriverOptions& options, double tolerance) {
      expect_close(after_poison(device(), options), after_poison(*make_interpreter(), options), tolerance);
    });
  }
}

TEST_P(AttentionTest, NanFailsOnlyItsOwnSequence) {
  PlanBuilder b;
  const Value x = b.embed(std::make_shared<PoisonedTable>());
  const Value qkv = b.linear(x, {projection(3 * 64, 64, kInt4)});
  const Value mixed = b.attention(qkv, attention_options(1, 1, 64));
  const Plan plan = b.finish(b.linear(b.to_head(mixed), {projection(kVocabulary, 64, kInt4)}));
  with_each_cache(tolerances(), [&](const DriverOptions& options, double /*tolerance*/) {
    Driver driver(device(), plan, options);
    Batch batch = driver.batch({{0, 1}, {1, 9, 1}, {2, 9, 1}});
    batch.tokens[9] = 0;
    for (Readout& readout : batch.readouts) readout.target = kNoToken;
    const StepResult result = driver.submit(batch);
    EXPECT_GE(result.at(0).token.token, 0);
    EXPECT_EQ(result.at(1).token.token, kNoToken);
    EXPECT_GE(result.at(2).token.token, 0);
  });
}

TEST_P(AttentionTest, Int8CacheNearlyHalvesPages) {
  const Plan plan = attention_plan(attention_options(4, 2, 128));
  const auto token_bytes = [&](bool int8) {
    const PageShape page = device().footprint(plan, {{8, 8, 8}, 64, int8}).pages.at(0);
    return page.bytes / page.tokens;
  };
  EXPECT_EQ(token_bytes(false), 2 * 2 * 128 * 2);
  EXPECT_LE(token_bytes(true), token_bytes(false) * 57 / 100);
}

}  // namespace
}  // namespace ingot::test
