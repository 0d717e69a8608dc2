// What only the MLX device has: its ways of reading pages, and its use of MLX's memory.
#ifdef INGOT_HAS_MLX
#include <mlx/memory.h>

#include <algorithm>
#include <future>

#include "device/harness.hpp"
#include "device/mlx/mlx_device.hpp"
#include "device/mlx/passes.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {
namespace {

namespace mx = ::mlx::core;
using mlx_device::kHidden;
using mlx_device::Pass;
using mlx_device::plan_passes;
using Ints = std::vector<int32_t>;

constexpr double kAttentionTolerance = 0.025;
constexpr double kInt8Tolerance = 0.04;
constexpr mlx_device::PassRules kRules{.slice_tokens = 100, .gather_tokens = 1000};

Segment segment(int position, int length, const Ints& pages) {
  return {.position = position, .length = length, .pages = {pages}};
}

TEST(MlxPasses, ConsecutivePagesAreASliceWithoutAMask) {
  for (const int length : {1, 20}) {
    const Pass pass = plan_passes({segment(70, length, {5, 6, 7})}, kRules).at(0);
    EXPECT_TRUE(pass.in_place);
    EXPECT_EQ(pass.count, 70 + length);
    EXPECT_TRUE(pass.key_positions.empty());
  }
}

TEST(MlxPasses, OneRowReadsNearbyPagesInPlaceAndAChunkGathersThem) {
  const Pass row = plan_passes({segment(33, 1, {7, 5})}, kRules).at(0);
  EXPECT_TRUE(row.in_place);
  ASSERT_EQ(row.key_positions.size(), 96);
  EXPECT_EQ(Ints(row.key_positions.begin(), row.key_positions.begin() + 3), (Ints{32, 33, kHidden}));
  EXPECT_EQ(row.key_positions[64], 0);

  EXPECT_FALSE(plan_passes({segment(33, 2, {7, 5})}, kRules).at(0).in_place);
  EXPECT_FALSE(plan_passes({segment(33, 1, {70, 5})}, kRules).at(0).in_place);
}

TEST(MlxPasses, ShortRowsShareACallAndLongOnesAreSliced) {
  const std::vector<Pass> passes = plan_passes(
      {segment(3, 1, {1}), segment(120, 1, {10, 11, 12, 13}), segment(40, 1, {2, 3}), segment(9, 1, {4})},
      kRules);
  ASSERT_EQ(passes.size(), 2);
  EXPECT_EQ(passes[0].rows, (Ints{0, 2, 3}));
  EXPECT_EQ(passes[0].count, 41);
  EXPECT_TRUE(passes[1].in_place);
}

TEST(MlxPasses, GathersAreBounded) {
  const std::vector<Segment> segments(25, segment(35, 1, {1, 2}));
  const std::vector<Pass> passes = plan_passes(segments, kRules);
  ASSERT_EQ(passes.size(), 3);
  for (const Pass& pass : passes)
    EXPECT_LE(pass.pages.size() * mlx_device::kPageTokens, kRules.gather_tokens);
}

TEST(MlxDevice, MixesSlicesAndGathers) {
  // With heads this wide, 64 keys are worth a call of their own. Sequence 1 goes on past a page of
  // sequence 2.
  const Steps steps{{{0, 70, 1}},
                    {{1, 64, 1}, {2, 5}, {3, 2}},
                    {{3, 1}, {0, 1}, {2, 1}, {1, 1}, {4, 9}},
                    {{1, 1}, {4, 1}, {0, 30, 3}},
                    {{0, 1}}};
  for (const int window : {0, 66}) {
    const Plan plan = attention_plan(attention_options(16, 16, 256, window), table(kVocabulary, 16));
    const Logits expected = Driver(*make_interpreter(), plan).run(steps);
    for (const bool int8 : {false, true}) {
      SCOPED_TRACE(testing::Message() << "window " << window << ", int8 " << int8);
      expect_close(Driver(*make_mlx_device(1), plan, {.int8_cache = int8, .shuffled = false}).run(steps),
                   expected, int8 ? kInt8Tolerance : kAttentionTolerance);
    }
  }
}

TEST(MlxDevice, SplitsAChunkWithTooManyScores) {
  for (const int window : {0, 70}) {
    SCOPED_TRACE(window);
    expect_matches(*make_mlx_device(1),
                   attention_plan(attention_options(1024, 2, 4, window), table(kVocabulary, 16)),
                   chunks_of({32, 32, 32}, 20), kAttentionTolerance, {.limits = {32, 1, 32}});
  }
}

/// Decodes as the runtime does, with the next step submitted before the last is waited for.
void decode(Driver& driver, int streams, int steps) {
  std::vector<Chunk> chunks;
  for (int sequence = 0; sequence < streams; ++sequence) chunks.push_back({sequence, 1});
  std::optional<Ticket> running;
  for (int step = 0; step < steps; ++step) {
    Batch batch = driver.batch(chunks);
    if (running) std::fill(batch.tokens.begin(), batch.tokens.end(), kLastSample);
    for (Readout& readout : batch.readouts) readout.target = kNoToken;
    const Ticket ticket = driver.executable().submit(batch);
    if (running) {
      EXPECT_GE(driver.executable().wait(*running).at(0).token.token, 0);
    }
    running = ticket;
  }
  driver.executable().wait(*running);
}

TEST(MlxDevice, DecodingCopiesNoPool) {
  constexpr int kTokens = 1 << 18;
  const auto device = make_mlx_device(1);
  const Plan plan = attention_plan(attention_options(4, 2, 64));
  for (const bool int8 : {false, true}) {
    for (const int streams : {1, 8}) {
      SCOPED_TRACE(testing::Message() << streams << " streams, int8 " << int8);
      const DriverOptions options{.int8_cache = int8, .tokens = kTokens, .shuffled = false};
      const PageShape page = device->footprint(plan, {options.limits, kTokens, int8}).pages.at(0);
      const size_t pool_bytes = page.bytes * kTokens / page.tokens;
      Driver driver(*device, plan, options);
      driver.run(chunks_of({40}, 0));
      for (int sequence = 1; sequence < streams; ++sequence) driver.fork(0, sequence);

      const size_t before = mx::get_active_memory();
      ASSERT_GE(before, pool_bytes);
      mx::reset_peak_memory();
      decode(driver, streams, 30);
      // The int8 cache's plane of scales is a seventeenth of its pool.
      EXPECT_LT(mx::get_peak_memory(), before + pool_bytes / 20);
    }
  }
}

TEST(MlxDevice, StaysWithinItsFootprintAndSetsTheLimitFromIt) {
  const auto device = make_mlx_device(1);
  const Plan plan = model_plan(kInt4);
  const DriverOptions options{.tokens = 512, .limits = {128, 4, 8}};
  const Footprint footprint = device->footprint(plan, {options.limits, options.tokens});
  size_t bytes = footprint.weight_bytes + footprint.scratch_bytes;
  for (const PageShape& page : footprint.pages) bytes += (1 + options.tokens / page.tokens + 4) * page.bytes;

  const size_t limit = mx::get_memory_limit();
  const size_t before = mx::get_active_memory();
  mx::reset_peak_memory();
  {
    Driver driver(*device, plan, options);
    EXPECT_EQ(mx::get_memory_limit(), bytes);
    driver.run(chunks_of({128, 128, 128, 120}, 8));
    decode(driver, 3, 4);
  }
  EXPECT_LE(mx::get_peak_memory(), before + bytes);
  EXPECT_EQ(mx::get_memory_limit(), limit);
}

TEST(MlxDevice, ModelsRunOnSeveralThreads) {
  const auto device = make_mlx_device(1);
  const Plan plan = model_plan(kBf16);
  const auto run = [&] { return Driver(*device, plan).run(chunks_of({9, 1, 1, 1, 5, 1, 1, 1})); };
  auto first = std::async(std::launch::async, run);
  auto second = std::async(std::launch::async, run);
  const Logits expected = run();
  EXPECT_EQ(first.get(), expected);
  EXPECT_EQ(second.get(), expected);
}

}  // namespace
}  // namespace ingot::test
#endif
