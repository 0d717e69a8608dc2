// A slow mask delays only its own stream, and changes no reply.
#include "runtime/scheduler_fixture.hpp"

namespace ingot {
namespace {

constexpr int64_t kSlow = 10 * MaskSource::kSpareSteps;

using SlowMaskTest = SchedulerTest;

INSTANTIATE_TEST_SUITE_P(Depth, SlowMaskTest, testing::Values(1, 2));

int rows_run_ahead(const Harness& harness) {
  int rows = 0;
  for (const Batch& batch : harness.batches)
    rows += static_cast<int>(std::ranges::count(batch.tokens, kLastSample));
  return rows;
}

TEST_P(SlowMaskTest, OtherStreamsGetATokenInEveryStep) {
  start(options_with(100));
  harness->holds_slow_masks = true;
  const Recorder& slow =
      add({.tokens = {1, 2}, .max_tokens = 9, .constraint = fake_constraint({1, 1, 1, kSlow})});
  const Recorder& other = add({.tokens = {3}, .max_tokens = 50, .constraint = fake_constraint()});
  EXPECT_EQ(steps_until_end(other), 50);
  EXPECT_EQ(slow.reply.size(), 3);
  EXPECT_TRUE(harness->scheduler.blocked());
  harness->holds_slow_masks = false;
}

TEST_P(SlowMaskTest, APromptIsReadAndSharedWhileItsFirstMaskIsMade) {
  start(options_with(100));
  harness->holds_slow_masks = true;
  const Recorder& slow =
      add({.tokens = fake_tokens(300, 0), .max_tokens = 3, .constraint = fake_constraint({kSlow})});
  const Recorder& follower = add({.tokens = fake_tokens(320, 0), .max_tokens = 3});
  steps_until_end(follower);
  EXPECT_EQ(follower.usage.cached_tokens, 299);
  EXPECT_TRUE(slow.reply.empty());
  harness->holds_slow_masks = false;
}

TEST_P(SlowMaskTest, AStreamSpendsOnlyWhatItEarnsWhileOthersWait) {
  start(options_with(100));
  harness->holds_slow_masks = true;
  const int64_t cost = MaskSource::kStepsPerToken + MaskSource::kSpareSteps / 10;
  const Recorder& stream = add({.tokens = {1}, .max_tokens = 100, .constraint = fake_constraint({cost})});
  steps_until_end(stream);
  EXPECT_EQ(stream.reply.size(), 9);
  harness->holds_slow_masks = false;
}

TEST_P(SlowMaskTest, TheStreamsOfOneStepShareTheirSpareSteps) {
  start(options_with(100));
  harness->holds_slow_masks = true;
  for (int i = 0; i < 4; ++i)
    add({.tokens = {i}, .max_tokens = 1, .constraint = fake_constraint({MaskSource::kSpareSteps / 2})});
  harness->step();
  EXPECT_EQ(stats().total_generated_tokens, 2);
  harness->holds_slow_masks = false;
}

TEST_P(SlowMaskTest, AnOccasionalDearMaskStillRunsAhead) {
  start(options_with(100));
  std::vector<int64_t> costs(40, 1);
  costs[7] = MaskSource::kSpareSteps / 2;
  const Recorder& stream = add({.tokens = {1}, .max_tokens = 200, .constraint = fake_constraint(costs)});
  EXPECT_EQ(steps_until_end(stream), 200);
  EXPECT_EQ(rows_run_ahead(*harness), GetParam() > 1 ? 199 : 0);
}

TEST_P(SlowMaskTest, ARowThatRanAheadOfOneRunsAgainOnEveryKindOfCache) {
  SchedulerOptions recurrent = options_with(100);
  recurrent.states = {.slots = 8, .slot_bytes = 1};
  for (const SchedulerOptions& options : {options_with(100), options_with(100, /*window=*/12), recurrent}) {
    start(options);
    std::vector<int64_t> costs(50, 1);
    costs[45] = kSlow;
    add({.tokens = fake_tokens(100, 0), .max_tokens = 400, .constraint = fake_constraint(costs)});
    harness->drain();
    const int again = harness->rows - (100 + 399);
    // A recurrent state goes back to its last snapshot, so each row runs twice at most.
    EXPECT_LE(again, GetParam() == 1 ? 0 : options.states.slots > 0 ? 400 + 8 : 8);
    EXPECT_EQ(rows_run_ahead(*harness) > 100, GetParam() > 1);
  }
}

TEST_P(SlowMaskTest, OneThatThrowsFailsOneRequest) {
  start(options_with(100));
  const auto failing = fake_constraint({1, 1, kSlow});
  failing->masks_left = 2;
  const Recorder& bad = add({.tokens = {1}, .max_tokens = 9, .constraint = failing});
  const Recorder& good = add({.tokens = {2}, .max_tokens = 9});
  harness->drain();
  EXPECT_EQ(bad.failure, "out of masks");
  EXPECT_EQ(bad.reply.size(), 2);
  EXPECT_EQ(good.reply.size(), 9);
}

}  // namespace
}  // namespace ingot
