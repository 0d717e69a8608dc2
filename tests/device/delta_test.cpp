// Recurrent layers, their state slots, and whole models of each family, against the interpreter.
#include "checkpoint/random_weight.hpp"
#include "device/stories.hpp"

namespace ingot::test {
namespace {

constexpr DeltaShape kSmall{.key_heads = 2, .key_size = 32, .value_heads = 4, .value_size = 32, .taps = 4};

Plan delta_plan(const DeltaShape& sizes) {
  PlanBuilder b;
  const Value x = delta_layer(b, b.embed(table(kVocabulary, 32)), 32, sizes);
  return finish(b, x, sizes.value_heads * sizes.value_size);
}

Convolution convolution_of(int channels, int taps, bool bias) {
  return {random_weight("taps", channels, taps, kBf16, {0.3F, 0.4F}),
          bias ? random_weight("bias", 1, channels, kBf16, {.spread = 0.5F}) : nullptr};
}

Plan mamba_plan(const DeltaShape& sizes) {
  const int width = sizes.value_heads * sizes.value_size;
  const auto by_head = [&](const char* name, float mean, float spread) {
    return random_weight(name, 1, sizes.value_heads, kBf16, {mean, spread});
  };
  const op::Mamba mamba{op::GatedDelta{.shape = sizes,
                                       .convolution = convolution_of(sizes.channels(), sizes.taps, true),
                                       .decay_log = by_head("decay", -2, 2),
                                       .decay_bias = by_head("time", -1, 1),
                                       .norm = norm(width)},
                        by_head("skip", 1, 1)};
  PlanBuilder b;
  const Projection inputs = projection(sizes.channels() + width + sizes.value_heads, 32);
  return finish(b, b.mamba(b.linear(b.embed(table(kVocabulary, 32)), {inputs}), mamba), width);
}

Plan convolution_plan(int channels, int taps, bool bias) {
  PlanBuilder b;
  const Value inputs = b.linear(b.embed(table(kVocabulary, 32)), {projection(3 * channels, 32)});
  return finish(b, b.gated_convolution(inputs, convolution_of(channels, taps, bias)), channels);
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

TEST_P(DeviceTest, MambaInEveryKindOfSegment) {
  for (const DeltaShape& sizes : {kSmall, DeltaShape{1, 128, 5, 64, 4}, DeltaShape{5, 64, 5, 96, 3}}) {
    SCOPED_TRACE(testing::Message() << "keys of " << sizes.key_size << ", values of " << sizes.value_size);
    expect_same_story(device(), mamba_plan(sizes), tolerances().recurrent, run_every_kind_of_segment);
  }
  expect_same_story(device(), mamba_plan(kSmall), tolerances().recurrent, read_snapshots);
}

TEST_P(DeviceTest, GatedConvolutionInEveryKindOfSegment) {
  for (const auto& [channels, taps] : {std::pair(64, 3), {36, 2}, {644, 5}}) {
    SCOPED_TRACE(testing::Message() << channels << " channels, " << taps << " taps");
    expect_same_story(device(), convolution_plan(channels, taps, taps != 3), tolerances().recurrent,
                      run_every_kind_of_segment);
  }
  expect_same_story(device(), convolution_plan(64, 3, true), tolerances().recurrent, read_snapshots);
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
