// Images in the scheduler: when they are encoded, where chunks end, and what the prefix cache makes of them.
#include "runtime/scheduler_fixture.hpp"

namespace ingot {
namespace {

constexpr bool kWhole = true;
constexpr bool kCausal = false;

SchedulerOptions seeing(bool whole, int rows = 256, int pages = 200) {
  SchedulerOptions options = options_with(pages);
  options.limits.rows = rows;
  options.images = fake_tower(whole, /*places=*/!whole);
  return options;
}

/// An image of 6 by 5 tokens at position 10, and text up to `tokens`.
Request asking(int content, int tokens = 50, int max_tokens = 3) {
  return {
      .tokens = fake_tokens(tokens, 0), .images = {fake_image(10, 6, 5, content)}, .max_tokens = max_tokens};
}

class ImageTest : public SchedulerTest {
 protected:
  Recorder& ask(Request request) {
    Recorder& recorder = add(std::move(request));
    harness->drain();
    return recorder;
  }
};

INSTANTIATE_TEST_SUITE_P(Depth, ImageTest, testing::Values(1, 2));

TEST_P(ImageTest, AnotherImageMissesAndAFollowUpEncodesNothing) {
  for (const bool whole : {kCausal, kWhole}) {
    start(seeing(whole));
    ask(asking(1));
    EXPECT_EQ(ask(asking(2)).usage.cached_tokens, 10);
    EXPECT_GE(ask(asking(1, 70)).usage.cached_tokens, 50);
    EXPECT_EQ(stats().total_encoded_images, 2);
    EXPECT_EQ(run(fake_tokens(50, 0)).usage.cached_tokens, 10);
  }
}

TEST_P(ImageTest, ImagesOfOneTokenAreToldApart) {
  start(seeing(kCausal));
  for (const int content : {1, 2}) {
    const Recorder& recorder =
        ask({.tokens = fake_tokens(9, 0), .images = {fake_image(4, 1, 1, content)}, .max_tokens = 1});
    EXPECT_LE(recorder.usage.cached_tokens, 4);
  }
}

TEST_P(ImageTest, ASnapshotKnowsItsImageAndItsLag) {
  SchedulerOptions options = seeing(kCausal);
  options.states = {.slots = 12, .slot_bytes = 1};
  start(options);
  ask(asking(1));
  EXPECT_EQ(ask(asking(2)).usage.cached_tokens, 0);
  EXPECT_GE(ask(asking(1, 70)).usage.cached_tokens, 49);
}

TEST_P(ImageTest, AChunkEndsInsideAnImageOnlyIfAttentionIsCausal) {
  for (const bool whole : {kCausal, kWhole}) {
    start(seeing(whole, /*rows=*/whole ? 34 : 20));
    ask({.tokens = fake_tokens(90, 0),
         .images = {fake_image(10, 6, 5, 1), fake_image(41, 5, 6, 2)},
         .max_tokens = 1});
    const auto splits = [](const Batch& batch) {
      const std::vector<ImageRun>& runs = batch.segments[0].images;
      return std::any_of(runs.begin(), runs.end(), [](const ImageRun& run) { return run.length < 30; });
    };
    EXPECT_EQ(std::any_of(harness->batches.begin(), harness->batches.end(), splits), !whole);
  }
}

TEST_P(ImageTest, ACachedPrefixEndsInsideAnImageOnlyIfAttentionIsCausal) {
  for (const bool whole : {kCausal, kWhole}) {
    start(seeing(whole, /*rows=*/256, /*pages=*/9));
    ask(asking(1));
    run(fake_tokens(48, 1));  // which leaves three pages of the first
    EXPECT_EQ(ask(asking(1)).usage.cached_tokens, whole ? 10 : 24);
  }
}

TEST_P(ImageTest, StreamsFlowWhileAnImageIsEncodedAndRead) {
  SchedulerOptions options = seeing(kWhole, /*rows=*/104);
  start(options);
  const Recorder& stream = add({.tokens = {1}, .max_tokens = 50});
  const Recorder& looking =
      add({.tokens = fake_tokens(110, 0), .images = {fake_image(0, 10, 10, 1)}, .max_tokens = 1});
  harness->step();
  harness->step();
  EXPECT_EQ(stream.reply.size(), 2);
  EXPECT_EQ(looking.progress, 33);
  harness->step();
  EXPECT_EQ(lengths_in(harness->batches[2]), (std::vector{1, 100}));
}

TEST_P(ImageTest, ALongPromptDoesNotHoldUpAWholeImage) {
  start(seeing(kWhole, /*rows=*/104, /*pages=*/400));
  add({.tokens = {1}, .max_tokens = 90});
  const Recorder& long_one = add({.tokens = fake_tokens(2000, 1), .max_tokens = 1});
  const Recorder& looking =
      add({.tokens = fake_tokens(90, 0), .images = {fake_image(0, 8, 10, 1)}, .max_tokens = 1});
  while (looking.ends == 0) harness->step();
  EXPECT_LT(long_one.progress, 200);
}

TEST_P(ImageTest, CancellingStopsTheTower) {
  start(seeing(kCausal));
  Recorder& cancelled = add(asking(1));
  harness->step();
  cancelled.cancel = true;
  ask(asking(2));
  EXPECT_EQ(harness->stages, 1 + 3);
}

TEST_P(ImageTest, RequestsThatArriveTogetherEncodeTheirImageOnce) {
  start(seeing(kWhole));
  for (int i = 0; i < 3; ++i) add(asking(1, 50 + i));
  harness->drain();
  EXPECT_EQ(stats().total_encoded_images, 1);
}

TEST_P(ImageTest, FeaturesAreMadeOnlyAsTheirRowsComeNear) {
  start(seeing(kCausal, /*rows=*/32));
  Request request{.tokens = fake_tokens(600, 0), .max_tokens = 1};
  for (int i = 0; i < 10; ++i) request.images.push_back(fake_image(300 + 26 * i, 5, 5, i));
  add(std::move(request));
  while (harness->step())
    EXPECT_LE(stats().total_encoded_images * 26, std::max(harness->rows - 300 + 32 + 26, 0));
}

TEST_P(ImageTest, APreemptedRequestKeepsItsPlaces) {
  start(seeing(kCausal, /*rows=*/256, /*pages=*/20));
  for (const int content : {1, 2}) add(asking(content, 50, 90));
  harness->drain();
  EXPECT_GT(stats().total_preemptions, 0);
  EXPECT_EQ(stats().total_encoded_images, 3);
}

TEST_P(ImageTest, ScoringAWholeImageTakesNoReadouts) {
  start(seeing(kWhole));
  Request request = asking(1);
  request.score_prompt = true;
  const Recorder& scored = ask(std::move(request));
  EXPECT_EQ(scored.prompt_scores.at(38).logprob, 0);
  EXPECT_LT(scored.prompt_scores.at(39).logprob, 0);
}

TEST(ImageKeys, AreNeverGivenTwiceAndLastWhileInUse) {
  ImageKeys keys;
  const RowKey used = keys.key_of({0, 1});
  const RowKey unused = keys.key_of({0, 2});
  RowKey last = unused;
  for (uint32_t i = 1; i < 100000; ++i) {
    ASSERT_LT(keys.key_of({i}), std::exchange(last, last - 1));
    ASSERT_EQ(keys.key_of({0, 1}), used);
  }
  EXPECT_LT(keys.key_of({0, 2}), last);
}

}  // namespace
}  // namespace ingot
