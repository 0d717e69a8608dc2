// Gated delta layers, their state slots, and whole models of each family, against the interpreter.
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {
namespace {

constexpr DeltaShape kSmall{.key_heads = 2, .key_size = 32, .value_heads = 4, .value_size = 32, .taps = 4};

Plan delta_plan(const DeltaShape& sizes) {
  PlanBuilder b;
  const Value x = delta_layer(b, b.embed(table(kVocabulary, 32)), 32, sizes);
  return finish(b, x, sizes.value_heads * sizes.value_size);
}

/// Runs `script(driver)` on the device and on the interpreter.
template <class Script>
void expect_same_story(const Device& device, const Plan& plan, double tolerance, const Script& script) {
  Driver driver(device, plan);
  Driver reference(*make_interpreter(), plan);
  expect_close(script(driver), script(reference), tolerance);
}

/// Reads a snapshot at once, by two segments of a batch, and again after they have gone on.
Logits read_snapshots(Driver& driver) {
  driver.run(chunks_of({37}, 0));
  for (const int sequence : {1, 2, 3, 4}) driver.fork(0, sequence);
  return driver.run(
      {{{0, 1}, {1, 1}, {2, 9}}, {{1, 1}, {0, 30}}, {{2, 1}, {3, 2}}, {{4, 1}}, {{4, 1}, {3, 70}}});
}

TEST_P(DeviceTest, DeltaHeadSizes) {
  int sharing = 0;
  for (const int key_size : {32, 64, 128}) {
    for (const int value_size : {32, 64, 128}) {
      sharing = (sharing + (value_size == 32 ? 1 : 0)) % 3 + 1;
      SCOPED_TRACE(testing::Message()
                   << "keys of " << key_size << ", each for " << sharing << " values of " << value_size);
      expect_matches(device(), delta_plan({2, key_size, 2 * sharing, value_size, 4}),
                     chunks_of({1, 1, 19, 1, 5}, 4), tolerances().recurrent);
    }
  }
}

TEST_P(DeviceTest, DeltaSegmentsShorterThanTheTaps) {
  for (const int taps : {2, 3, 4}) {
    SCOPED_TRACE(taps);
    expect_matches(device(), delta_plan({1, 32, 3, 32, taps}), chunks_of({2, 1, 2, 3, 1, 1, 4, 2, 2, 1}),
                   tolerances().recurrent);
  }
}

TEST_P(DeviceTest, DeltaOverHundredsOfTokens) {
  expect_matches(device(), delta_plan(kSmall), chunks_of({250, 1, 63, 64, 65, 1, 129, 1}),
                 tolerances().recurrent);
  expect_matches(device(), delta_plan({1, 128, 2, 128, 4}), chunks_of({200, 1, 70, 1}, 8),
                 tolerances().recurrent);
}

TEST_P(DeviceTest, DeltaChunksInEveryHeadSize) {
  for (const auto& [key_size, value_size] : {std::pair(32, 96), {64, 64}, {128, 32}}) {
    SCOPED_TRACE(testing::Message() << "keys of " << key_size << ", values of " << value_size);
    expect_matches(device(), delta_plan({1, key_size, 5, value_size, 4}),
                   {{{0, 32}, {1, 31}, {2, 33}}, {{2, 1}, {0, 130}, {1, 47}}}, tolerances().recurrent);
  }
}

TEST_P(DeviceTest, DeltaPacksSequences) {
  expect_matches(device(), delta_plan(kSmall), busy_steps(), tolerances().recurrent);
}

TEST_P(DeviceTest, DeltaLeavesSnapshotsAsTheyAre) {
  expect_same_story(device(), delta_plan(kSmall), tolerances().recurrent, read_snapshots);
}

TEST_P(DeviceTest, DeltaStartsFreshInADirtySlot) {
  expect_same_story(device(), delta_plan(kSmall), tolerances().recurrent, [](Driver& driver) {
    driver.run({{{0, 20, 0}, {1, 20, 0}, {2, 20, 0}}});
    for (const int sequence : {0, 1, 2}) driver.restart(sequence);
    return driver.run({{{0, 1}, {1, 2}, {2, 40}}, {{0, 1}, {1, 1}, {2, 1}}});
  });
}

TEST_P(DeviceTest, StateSlotsHoldEveryLayer) {
  const int64_t layer_bytes = int64_t{4} * kSmall.value_heads * kSmall.key_size * kSmall.value_size;
  const CompileOptions options{{8, 8, 8}, 64};
  EXPECT_GT(device().footprint(hybrid_plan(kBf16), options).state_bytes, 2 * layer_bytes);
  EXPECT_LT(device().footprint(hybrid_plan(kBf16), options).state_bytes, 3 * layer_bytes);
  EXPECT_EQ(device().footprint(model_plan(kBf16), options).state_bytes, 0);
}

TEST_P(DeviceTest, ModelLikeGptOss) {
  expect_matches(device(), gpt_oss_plan(kBf16), busy_steps(), 2 * tolerances().attention);
  expect_matches(device(), gpt_oss_plan(kMxfp4), busy_steps(), tolerances().model, {.int8_cache = true});
}

TEST_P(DeviceTest, ModelLikeGemma) {
  expect_matches(device(), gemma_plan(kBf16), busy_steps(), 2 * tolerances().attention);
  expect_matches(device(), gemma_plan(kInt4), chunks_of({1, 40, 1, 7}), 2 * tolerances().model,
                 {.int8_cache = true});
}

TEST_P(DeviceTest, ModelWithDeltaLayers) {
  expect_matches(device(), hybrid_plan(kBf16), busy_steps(), 2 * tolerances().attention);
  expect_same_story(device(), hybrid_plan(kNvfp4), 2 * tolerances().model, read_snapshots);
}

}  // namespace
}  // namespace ingot::test
