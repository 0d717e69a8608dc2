// What only the MLX device has: its ways of reading pages, and its use of MLX's memory.
#ifdef INGOT_HAS_MLX
#include <mlx/memory.h>

#include <algorithm>
#include <future>

#include "device/emulated_kernels.hpp"
#include "device/harness.hpp"
#include "device/mlx/backend.hpp"
#include "device/mlx/mlx_device.hpp"
#include "device/mlx/passes.hpp"
#include "interpreter/interpreter.hpp"
#include "support/expect_error.hpp"

namespace ingot::test {
namespace {

namespace mx = ::mlx::core;
using mlx_device::kHidden;
using mlx_device::Pass;
using Ints = std::vector<int32_t>;

constexpr double kAttentionTolerance = 0.025;
constexpr double kInt8Tolerance = 0.04;
constexpr mlx_device::PassRules kRules{.slice_tokens = 100, .gather_tokens = 1000};

Segment segment(int position, int length, const Ints& pages) {
  return {.position = position, .length = length, .pages = {pages}};
}

std::vector<Pass> plan_passes(const std::vector<Segment>& segments, const mlx_device::PassRules& rules) {
  return mlx_device::plan_passes(mlx_device::readers_of(segments, rules), rules);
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

/// For the last slot of a default driver.
Batch one_row_on(PageId page) {
  return {.tokens = {1}, .segments = {{.slot = 39, .length = 1, .pages = {{page}}}}};
}

TEST(MlxDevice, PoolsAndStatesGrowWithUse) {
  const auto device = make_mlx_device(1);
  const Plan plan = hybrid_plan(kBf16);
  const CompileOptions options{{64, 4, 4}, 1 << 20, false, 1 << 12};
  const Footprint footprint = device->footprint(plan, options);
  const int64_t page_bytes = footprint.pages.at(0).bytes;
  const auto executable = device->compile(plan, options, {1 << 16}, {});
  const auto empty = static_cast<int64_t>(mx::get_active_memory());
  for (const int count : {32, 800}) {
    Batch batch = one_row_on(count - 1);
    batch.segments[0].slot = 0;
    batch.segments[0].state_out = count / 8;
    executable->wait(executable->submit(batch));
    mlx_device::with_mlx([] { mx::synchronize(); });
    const int64_t used = count * page_bytes + (count / 8 + 2) * footprint.state_bytes;
    const int64_t held = static_cast<int64_t>(mx::get_active_memory()) - empty;
    EXPECT_GE(held, used);
    EXPECT_LE(held, used + used / 10);
  }
}

TEST(MlxDevice, GoesOnAfterAPoolCannotGrow) {
  constexpr int kPages = 1 << 23;  // of 32 MiB each, which is more than any machine can address
  const Plan plan = attention_plan(attention_options(64, 64, 4096), table(kVocabulary, 2));
  const auto executable = make_mlx_device(1)->compile(plan, {{8, 40, 8}, 64}, {kPages}, {});
  Batch batch = one_row_on(1);
  batch.readouts = {{.logits = true}};
  const auto logits = [&] { return executable->wait(executable->submit(batch)).at(0).logits; };
  const std::vector<float> expected = logits();
  EXPECT_ERROR(executable->submit(one_row_on(kPages - 1)), ErrorCode::out_of_memory, "MLX ran out of memory");
  EXPECT_EQ(logits(), expected);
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
      driver.submit(one_row_on(kTokens / page.tokens));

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

TEST(MlxDevice, PagesTheAttentionOfPublishedModelsOnEveryGpu) {
  const auto device = make_mlx_device(1);
  for (AttentionOptions options : {attention_options(32, 8, 128), attention_options(64, 8, 64),
                                   attention_options(16, 2, 256), attention_options(16, 2, 512)}) {
    if (options.heads == 64) options.sinks = table(1, 64);
    for (const bool int8 : {false, true}) {
      const std::string path = device->attention_for(attention_plan(options), int8);
      EXPECT_EQ(path == "paged kernel", mlx_device::on_gpu()) << path;
    }
  }
}

#ifdef INGOT_EMULATES_KERNELS
TEST(MlxPagedKernels, ServeEveryShapeOfHeadInBothTypes) {
  for (const FloatType type : {FloatType::bf16, FloatType::f16, FloatType::f32}) {
    for (const int size : {32, 64, 96, 128, 256, 512}) {
      AttentionOptions options = attention_options(7, 1, size);
      if (size == 64) options.sinks = table(1, 7);
      const Plan plan = attention_plan(options, table(kVocabulary, 16, {type}));
      const auto device = make_mlx_device(1, std::make_shared<EmulatedKernels>());
      for (const bool int8 : {false, true}) EXPECT_EQ(device->attention_for(plan, int8), "paged kernel");
    }
  }
}

TEST(MlxPagedKernels, LeaveChunksAndOneRunOfPagesToMlx) {
  const auto kernels = std::make_shared<EmulatedKernels>();
  Driver driver(*make_mlx_device(1, kernels), attention_plan(attention_options(4, 2, 64)),
                {.shuffled = false});
  const auto paged_rows = [&](const std::vector<Chunk>& chunks) {
    kernels->attended_rows = 0;
    driver.run({chunks});
    return kernels->attended_rows;
  };
  EXPECT_EQ(paged_rows({{0, 63}}), 0);
  EXPECT_EQ(paged_rows({{0, 1}, {1, 9}}), 0);
  EXPECT_EQ(paged_rows({{0, 1}}), 1);  // Its third page follows that of the other sequence.
  EXPECT_EQ(paged_rows({{0, 1}, {1, 8}, {2, 9}}), 9);
}

/// As a GPU's compiler or driver might break them.
class BrokenKernels final : public EmulatedKernels {
 public:
  explicit BrokenKernels(float error) : error_(error) {}

  Array attend(const mlx_device::PagedShape& shape, const mlx_device::Arrays& inputs, float scale,
               const mx::Shape& results, int threads) override {
    if (error_ == 0) throw std::runtime_error("it does not compile");
    return EmulatedKernels::attend(shape, inputs, scale * error_, results, threads);
  }

 private:
  float error_;
};

TEST(MlxPagedKernels, AreNotUsedUnlessTheyPassTheirCheck) {
  const Plan plan = attention_plan(attention_options(4, 2, 64));
  for (const auto& [error, reason] :
       {std::pair(0.0F, "it does not compile"), {1.1F, "a wrong result"}, {NAN, "a wrong result"}}) {
    const auto device = make_mlx_device(1, std::make_shared<BrokenKernels>(error));
    const std::string path = device->attention_for(plan, false);
    EXPECT_NE(path.find(reason), std::string::npos) << path;
    expect_matches(*device, plan, busy_steps(), kAttentionTolerance);
  }
  const auto device = make_mlx_device(1, std::make_shared<EmulatedKernels>());
  EXPECT_EQ(device->attention_for(attention_plan(attention_options(4, 2, 80)), false),
            "MLX's own, on gathered pages (the paged kernel has no heads of 80)");
}
#endif

}  // namespace
}  // namespace ingot::test
#endif
