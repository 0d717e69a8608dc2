#include <gtest/gtest.h>

#include "runtime/scheduler_fixture.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

INSTANTIATE_TEST_SUITE_P(Depth, SchedulerTest, testing::Values(1, 2));

TEST_P(SchedulerTest, PacksPromptsOfUnequalLengths) {
  start(options_with(100));
  for (const int length : {30, 1, 7}) add({.tokens = fake_tokens(length, length), .max_tokens = 1});
  harness->drain();
  ASSERT_EQ(harness->batches.size(), 1);
  EXPECT_EQ(lengths_in(harness->batches[0]), (std::vector{1, 7, 30}));
}

TEST_P(SchedulerTest, ALongPromptNeitherStallsStreamsNorStarvesShortPrompts) {
  start(options_with(200));
  const Recorder& stream = add({.tokens = fake_tokens(4, 0), .max_tokens = 100});
  harness->step();
  const Recorder& long_one = add({.tokens = fake_tokens(600, 1), .max_tokens = 1});
  const Recorder& short_one = add({.tokens = fake_tokens(10, 2), .max_tokens = 1});
  for (int i = 0; i < 3; ++i) harness->step();
  EXPECT_EQ(stream.reply.size(), 4);
  EXPECT_EQ(short_one.ends, 1);
  EXPECT_EQ(long_one.ends, 0);
  EXPECT_EQ(lengths_in(harness->batches.back()), (std::vector{1, 64}));
}

TEST_P(SchedulerTest, ThePromptsShareOfAStepGrowsWithTheirNumber) {
  SchedulerOptions options = options_with(2000);
  options.limits.segments = 8;
  start(options);
  const Recorder& stream = add({.tokens = fake_tokens(4, 0), .max_tokens = 100});
  harness->step();
  std::vector<int> rows;
  for (int prompts = 1; prompts <= 5; ++prompts) {
    add({.tokens = fake_tokens(900, prompts), .max_tokens = 1});
    harness->step();
    rows.push_back(static_cast<int>(harness->batches.back().tokens.size()));
  }
  EXPECT_EQ(rows, (std::vector{1 + 64, 1 + 128, 1 + 192, 256, 256}));
  EXPECT_EQ(stream.reply.size(), 6);
}

TEST_P(SchedulerTest, ShortPromptsDoNotStarveALongOne) {
  start(options_with(400));
  const Recorder& long_one = add({.tokens = fake_tokens(600, 0), .max_tokens = 1});
  for (int i = 1; i <= 6; ++i) {
    while (stats().waiting < 3)
      add({.tokens = fake_tokens(100, 7 * stats().waiting + 100 * i), .max_tokens = 1});
    harness->step();
  }
  EXPECT_EQ(long_one.ends, 1);
}

TEST_P(SchedulerTest, RunsAheadButNeverPastMaxTokens) {
  start(options_with(100));
  run(fake_tokens(5, 0), 10);
  EXPECT_EQ(harness->rows, 5 + 9);
  EXPECT_EQ(harness->batches.back().tokens[0] == kLastSample, GetParam() > 1);
}

TEST_P(SchedulerTest, HitsAreExactToTheTokenAndIncludeTheReply) {
  start(options_with(100));
  const Recorder& first = run(fake_tokens(21, 0), 6);
  EXPECT_EQ(first.usage.cached_tokens, 0);
  EXPECT_EQ(run(first.prompt).usage.cached_tokens, 20);
  EXPECT_EQ(run(joined(fake_tokens(11, 0), {kPoison, 1})).usage.cached_tokens, 11);

  std::vector<Token> next_turn = first.prompt;
  for (const ScoredToken& scored : first.reply) next_turn.push_back(scored.token);
  EXPECT_EQ(run(joined(next_turn, {1, 2})).usage.cached_tokens, 26);
}

TEST_P(SchedulerTest, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const int window : {0, 20}) {
    start(options_with(200, window));
    for (int i = 0; i < 4; ++i) {
      harness->add({.tokens = joined(fake_tokens(301, 0), fake_tokens(5, i)), .max_tokens = 1});
    }
    harness->drain();
    EXPECT_EQ(harness->rows, 301 + 4 * 5);
  }
}

TEST_P(SchedulerTest, AFollowerGoesOnWhenItsLeaderIsCancelled) {
  start(options_with(200));
  Recorder& leader = add({.tokens = fake_tokens(700, 0), .max_tokens = 3});
  const Recorder& follower = add({.tokens = fake_tokens(700, 0), .max_tokens = 3});
  harness->step();
  leader.cancel = true;
  harness->drain();
  EXPECT_EQ(follower.usage.cached_tokens, 256 * GetParam());
}

TEST_P(SchedulerTest, AShortPromptIsNotStarvedByTheLongOneThatItFollows) {
  start(options_with(400));
  const Recorder& oldest = add({.tokens = fake_tokens(1000, 0), .max_tokens = 1});
  add({.tokens = fake_tokens(1200, 1), .max_tokens = 1});
  const Recorder& follower = add({.tokens = fake_tokens(40, 1), .max_tokens = 1});
  while (follower.ends == 0) harness->step();
  EXPECT_EQ(follower.usage.cached_tokens, 39);
  EXPECT_EQ(oldest.ends, 0);
}

TEST_P(SchedulerTest, EvictsTheLeastRecentlyUsedPrefixFromItsEnd) {
  start(options_with(11));
  run(fake_tokens(32, 0));
  run(fake_tokens(32, 1));
  run(joined(fake_tokens(32, 0), {1}));
  run(fake_tokens(32, 2));
  EXPECT_EQ(stats().cache_idle_bytes, 11);
  EXPECT_EQ(run(fake_tokens(24, 1)).usage.cached_tokens, 16);
}

TEST_P(SchedulerTest, AWindowGroupHoldsAWindow) {
  start(options_with(100, /*window=*/16));
  add({.tokens = fake_tokens(200, 0), .max_tokens = 200});
  while (harness->step()) EXPECT_LE(stats().cache_used_bytes, 4);
}

TEST_P(SchedulerTest, AHitNeedsTheLastWindowButNothingBeforeIt) {
  SchedulerOptions options = options_with(8, /*window=*/16);
  options.limits.rows = 16;
  start(options);
  run(fake_tokens(200, 0));
  EXPECT_EQ(run(fake_tokens(205, 0)).usage.cached_tokens, 200);
  EXPECT_LE(run(fake_tokens(100, 0)).usage.cached_tokens, 24);  // only the start outlives the pool
}

TEST_P(SchedulerTest, PreemptsAndResumes) {
  start(options_with(14));
  for (int i = 0; i < 3; ++i) {
    add({.tokens = fake_tokens(10, i),
         .max_tokens = 80,
         .sampler = {.temperature = 1},
         .score_prompt = true});
  }
  harness->drain();
  EXPECT_GT(stats().total_preemptions, 0);
  EXPECT_EQ(stats().total_generated_tokens, 3 * 80);
  EXPECT_EQ(stats().total_prompt_tokens, 3 * 10);
}

TEST_P(SchedulerTest, CancellingStopsWorkWithinAStep) {
  start(options_with(200));
  Recorder& decoding = add({.tokens = fake_tokens(4, 0), .max_tokens = 100});
  Recorder& reading = add({.tokens = fake_tokens(1000, 1), .max_tokens = 100});
  harness->step();
  const int rows = harness->rows;
  decoding.cancel = reading.cancel = true;
  harness->drain();
  EXPECT_EQ(harness->rows, rows);
  EXPECT_EQ(decoding.reason, FinishReason::cancelled);
  EXPECT_EQ(stats().cache_used_bytes, 0);
}

TEST_P(SchedulerTest, BadLogitsFailOneRequest) {
  start(options_with(100));
  const Recorder& bad = add({.tokens = {1, kPoison}, .max_tokens = 5});
  const Recorder& good = add({.tokens = {1, 2}, .max_tokens = 5});
  harness->drain();
  EXPECT_NE(bad.failure.find("not finite"), std::string::npos);
  EXPECT_EQ(good.reply.size(), 5);
  EXPECT_EQ(stats().failure, "");
}

TEST_P(SchedulerTest, AMaskFollowsTheStepBeforeEvenWhenRunningAhead) {
  start(options_with(100));
  add({.tokens = {1, 2}, .max_tokens = 40, .constraint = fake_constraint()});
  const Recorder& stopped =
      add({.tokens = {3}, .max_tokens = 90, .end_tokens = {0}, .constraint = fake_constraint()});
  harness->drain();
  EXPECT_EQ(stopped.reason, FinishReason::stop);
  EXPECT_EQ(harness->batches[1].tokens[0] == kLastSample, GetParam() > 1);
}

TEST_P(SchedulerTest, AMaskThatThrowsFailsOneRequest) {
  start(options_with(100));
  const auto failing = fake_constraint();
  failing->masks_left = 3;
  const Recorder& bad = add({.tokens = {1}, .max_tokens = 9, .constraint = failing});
  const Recorder& good = add({.tokens = {2}, .max_tokens = 9, .constraint = fake_constraint()});
  harness->drain();
  EXPECT_EQ(bad.failure, "out of masks");
  EXPECT_EQ(bad.reply.size(), 3);
  EXPECT_EQ(good.reply.size(), 9);
}

TEST_P(SchedulerTest, AFullQueueRefusesUntilSomeoneLeaves) {
  start(options_with(100));
  Recorder& first = add({.tokens = {1}, .max_tokens = 5});
  for (int i = 1; i < 8; ++i) add({.tokens = {1}, .max_tokens = 5});
  EXPECT_ERROR(add({.tokens = {1}}), ErrorCode::overloaded, "4 may wait");
  first.cancel = true;
  add({.tokens = {1}});
}

TEST_P(SchedulerTest, RestingSessionsGiveUpTheirPagesAndComeBack) {
  start(options_with(12));
  add({.tokens = fake_tokens(60, 0), .max_tokens = 1, .session = 1});
  harness->drain();
  add({.tokens = {1}, .max_tokens = 1, .session = 1}, fake_tokens(60, 0));
  harness->drain();
  EXPECT_EQ(harness->rows, 61);
  EXPECT_TRUE(harness->batches.back().copies.empty());

  EXPECT_EQ(run(fake_tokens(70, 1), 20).reply.size(), 20);
  add({.tokens = {2}, .max_tokens = 1, .session = 1}, joined(fake_tokens(60, 0), {1}));
  harness->drain();
  EXPECT_EQ(harness->batches.back().tokens.size(), 62);
}

TEST(PagePool, HandsOutConsecutiveThenLowThenUntouchedPages) {
  PagePool pool(10);
  for (PageId page = 1; page <= 6; ++page) EXPECT_EQ(pool.take(page - 1), page);
  for (const PageId page : {5, 2, 3}) pool.give_back(page);
  EXPECT_EQ(pool.available(), 6);
  EXPECT_EQ(pool.take(4), 5);
  EXPECT_EQ(pool.take(6), 2);
  EXPECT_EQ(pool.take(2), 3);
  EXPECT_EQ(pool.take(3), 7);
}

TEST(GroupCache, GoesOnBesideACachedPrefix) {
  GroupCache cache({.page_tokens = 4, .pages = 100});
  const std::vector<RowKey> tokens(10, 7);
  PageTable first = cache.attach({}, 0);
  ASSERT_TRUE(cache.grow(first, 10));
  cache.commit(first, tokens, {});
  cache.publish_tail(first, tokens);
  cache.release(first);
  PageTable next = cache.attach(cache.find({}, tokens), 10);
  ASSERT_TRUE(cache.grow(next, 16));
  EXPECT_EQ(next.pages, (std::vector<PageId>{1, 2, 4, 5}));
}

TEST(GroupCache, EvictsAndDestroysADeepChain) {
  constexpr int kLength = 100000;
  GroupCache cache({.page_tokens = 1, .pages = kLength + 1});
  for (const Token token : {0, 1}) {
    const std::vector<RowKey> tokens(kLength, token);
    PageTable table = cache.attach({}, 0);
    ASSERT_TRUE(cache.grow(table, kLength));
    cache.commit(table, tokens, {});
    cache.release(table);
    EXPECT_EQ(cache.find({}, tokens).tokens, kLength);
  }
  EXPECT_EQ(cache.find({}, std::vector<RowKey>{0}).tokens, 0);
}

}  // namespace
}  // namespace ingot
