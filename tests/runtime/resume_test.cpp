// The prefix cache where not every position can be resumed: recurrent state, and windows in a small pool.
#include "runtime/scheduler_fixture.hpp"

namespace ingot {
namespace {

SchedulerOptions recurrent(int slots = 12) {
  SchedulerOptions options = options_with(400);
  options.states = {.slots = slots, .slot_bytes = 1000};
  return options;
}

SchedulerOptions without_groups() {
  SchedulerOptions options = recurrent();
  options.groups.clear();
  return options;
}

/// A full group, and a window group whose pool has less than a long prompt's pages.
SchedulerOptions windowed() {
  SchedulerOptions options = options_with(400);
  options.limits.rows = 32;
  options.groups.push_back({.window = 24, .page_tokens = 8, .page_bytes = 1, .pages = 24});
  return options;
}

std::vector<Token> with_reply(const Recorder& recorder) {
  std::vector<Token> tokens = recorder.prompt;
  for (const ScoredToken& scored : recorder.reply) tokens.push_back(scored.token);
  return tokens;
}

using ResumeTest = SchedulerTest;

INSTANTIATE_TEST_SUITE_P(Depth, ResumeTest, testing::Values(1, 2));

TEST_P(ResumeTest, APromptPaysOneRowForItsSnapshot) {
  SchedulerOptions options = recurrent();
  options.limits.rows = 4096;
  start(options);
  run(fake_tokens(2048, 0));
  ASSERT_EQ(harness->batches.size(), 2);
  EXPECT_EQ(lengths_in(harness->batches[1]), std::vector{1});
  run(fake_tokens(10, 1));
  EXPECT_EQ(harness->batches.size(), 3);
}

TEST_P(ResumeTest, ABoundaryNearTheEndServesRepeatsToo) {
  start(recurrent());
  add({.tokens = fake_tokens(100, 0), .boundaries = {95}, .max_tokens = 1});
  harness->drain();
  EXPECT_EQ(harness->batches.size(), 2);
  EXPECT_EQ(run(fake_tokens(100, 0)).usage.cached_tokens, 95);
  EXPECT_EQ(harness->batches.size(), 3);
}

TEST_P(ResumeTest, RepeatsAndContinuationsHit) {
  for (const SchedulerOptions& options : {recurrent(), without_groups(), windowed()}) {
    start(options);
    const Recorder& first = run(fake_tokens(301, 0), 200);
    EXPECT_EQ(run(joined(with_reply(first), {1})).usage.cached_tokens, 500);
    EXPECT_EQ(run(first.prompt).usage.cached_tokens, 300);
    EXPECT_EQ(stats().cache_used_bytes, 0);
  }
}

TEST_P(ResumeTest, APrefixIsReusedOncePromptsHaveBranchedThere) {
  for (const SchedulerOptions& options : {recurrent(), without_groups(), windowed()}) {
    start(options);
    for (int i = 0; i < 6; ++i) {
      const int cached = run(joined(fake_tokens(403, 0), fake_tokens(300, i)), 5).usage.cached_tokens;
      EXPECT_TRUE(i < 2 || cached == 403) << i << ": " << cached;
    }
  }
}

TEST_P(ResumeTest, TheLastChunkBeforeTheEndIsKeptForFree) {
  start(recurrent());
  run(joined(fake_tokens(600, 0), fake_tokens(20, 1)));
  EXPECT_EQ(harness->batches.size(), 4);
  EXPECT_EQ(run(joined(fake_tokens(600, 0), fake_tokens(20, 2))).usage.cached_tokens, 512);
}

TEST_P(ResumeTest, AChatWhoseRepliesAreRewrittenComputesOnlyItsNewText) {
  for (const SchedulerOptions& options : {recurrent(4), without_groups(), windowed()}) {
    start(options);
    for (int turn = 0; turn < 10; ++turn) {
      const int boundary = 30 * (turn + 1);
      const Recorder& recorder = add({.tokens = joined(fake_tokens(boundary, 0), {0, 0, 0, 0, 0}),
                                      .boundaries = {30, boundary},
                                      .max_tokens = 170});
      harness->drain();
      EXPECT_GE(recorder.usage.cached_tokens, 30 * turn);
    }
  }
}

TEST_P(ResumeTest, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const SchedulerOptions& options : {recurrent(), without_groups(), windowed()}) {
    start(options);
    for (int i = 0; i < 4; ++i)
      add({.tokens = joined(fake_tokens(301, 0), fake_tokens(50, i)), .max_tokens = 1});
    harness->drain();
    EXPECT_EQ(harness->rows, 301 + 4 * 50);
  }
}

TEST_P(ResumeTest, AStateThatRanAheadIsKeptOnlyIfItsTokenWasTaken) {
  start(recurrent());
  const Recorder& stopped = add({.tokens = fake_tokens(5, 0), .max_tokens = 100, .end_tokens = {0}});
  Recorder& cancelled = add({.tokens = fake_tokens(5, 1), .max_tokens = 100});
  for (int i = 0; i < 3; ++i) harness->step();
  cancelled.cancel = true;
  harness->drain();
  const bool ran_ahead = GetParam() > 1;
  EXPECT_EQ(run(joined(with_reply(stopped), {1})).usage.cached_tokens,
            4 + stopped.reply.size() + (ran_ahead ? 1 : 0));
  for (Token token = 0; token < kFakeVocabulary; ++token) run(joined(with_reply(cancelled), {token, 1}));
}

TEST_P(ResumeTest, AReplyThatStopsOnItsTextIsResumedAtItsEndHoweverLateThatIsKnown) {
  for (const SchedulerOptions& options : {recurrent(), without_groups(), windowed()}) {
    start(options);
    Recorder& late = add({.tokens = fake_tokens(50, 0), .max_tokens = 200, .stops_on_text = true});
    while (late.reply.size() < 40) harness->step();
    late.read = 39;
    late.lags = true;
    const std::vector<Token> until_stop = with_reply(late);
    while (harness->step()) {
    }
    EXPECT_TRUE(harness->scheduler.blocked());
    late.cancel = true;
    EXPECT_GE(run(joined(until_stop, {1, 1})).usage.cached_tokens, 89);
  }
}

TEST_P(ResumeTest, AStateStaysBeforeDraftsAmongWhichTheReplyStopped) {
  SchedulerOptions options = recurrent();
  options.drafts = {.enabled = true, .model = DraftModelTraits{0.1, 2000, kFakeVocabulary}};
  start(options);
  Recorder& late = add({.tokens = fake_tokens(50, 0), .max_tokens = 200, .stops_on_text = true});
  while (late.reply.size() < 40) harness->step();
  late.read = late.reply.size();
  late.lags = true;
  harness->step();
  ASSERT_GT(late.reply.size(), late.read + 2);
  std::vector<Token> until_stop = with_reply(late);
  until_stop.resize(50 + late.read + 1);
  late.cancel = true;
  EXPECT_EQ(run(until_stop).usage.cached_tokens, 50 + late.read);
}

TEST_P(ResumeTest, ForksAndCancelledStepsResumeWhereTheSessionRested) {
  for (const SchedulerOptions& options : {recurrent(), without_groups(), windowed()}) {
    start(options);
    add({.tokens = fake_tokens(50, 0), .max_tokens = 1, .session = 1});
    harness->drain();
    harness->scheduler.share(1);
    for (int length = 50; length < 350; ++length) {
      harness->add({.tokens = {fake_tokens(length + 1, 0).back()}, .max_tokens = 1, .session = 1},
                   fake_tokens(length, 0));
      harness->drain();
    }
    EXPECT_EQ(harness->rows, 350);
    EXPECT_EQ(run(fake_tokens(51, 0)).usage.cached_tokens, 50);

    Recorder& cancelled =
        add({.tokens = fake_tokens(600, 1), .max_tokens = 1, .session = 1}, fake_tokens(350, 0));
    harness->step();
    cancelled.cancel = true;
    harness->drain();
    EXPECT_EQ(run(fake_tokens(351, 0)).usage.cached_tokens, 350);
  }
}

TEST_P(ResumeTest, ARequestStartsOnceThePromptsBeforeItHaveShrunkToTheirWindows) {
  SchedulerOptions options = options_with(20, /*window=*/16);
  options.limits.rows = 64;
  start(options);
  const Recorder& first = add({.tokens = fake_tokens(100, 0), .max_tokens = 50});
  const Recorder& second = add({.tokens = fake_tokens(100, 1), .max_tokens = 1});
  while (second.ends == 0) harness->step();
  EXPECT_EQ(first.ends, 0);
}

TEST_P(ResumeTest, EverySlotCanRunAndSnapshotsGiveWay) {
  start(recurrent(4));
  for (int i = 0; i < 4; ++i) add({.tokens = fake_tokens(40, i), .max_tokens = 20});
  for (int i = 0; i < 5; ++i) harness->step();
  EXPECT_EQ(lengths_in(harness->batches.back()), (std::vector{1, 1, 1, 1}));
  EXPECT_EQ(stats().cache_used_bytes / 1000, 4);
  harness->drain();
  EXPECT_EQ(stats().total_preemptions, 0);
  EXPECT_EQ(stats().cache_idle_bytes / 1000, 4);
  EXPECT_EQ(stats().cache_bytes, 4400);
}

}  // namespace
}  // namespace ingot
