// Sequences of different cache scopes learn nothing of each other from the cache.
#include "runtime/scheduler_fixture.hpp"

namespace ingot {
namespace {

/// They differ in their last word alone, so they are neighbours in every ordered table.
constexpr CacheScope kAlice{7, 7, 7, 1};
constexpr CacheScope kBob{7, 7, 7, 2};

std::vector<SchedulerOptions> each_kind_of_cache() {
  SchedulerOptions recurrent = options_with(400);
  recurrent.states = {.slots = 20, .slot_bytes = 1};
  SchedulerOptions state_alone = recurrent;
  state_alone.groups.clear();
  return {options_with(400), options_with(400, /*window=*/24), recurrent, state_alone};
}

using ScopeTest = SchedulerTest;

INSTANTIATE_TEST_SUITE_P(Depth, ScopeTest, testing::Values(1, 2));

TEST_P(ScopeTest, APromptRunsInTheSameStepsWhateverOtherScopesHaveCached) {
  for (const SchedulerOptions& options : each_kind_of_cache()) {
    const auto steps_of = [&](std::vector<Token> tokens, const CacheScope& scope) {
      harness->batches.clear();
      add({.tokens = std::move(tokens), .max_tokens = 3, .scope = scope});
      harness->drain();
      std::vector<std::vector<int>> steps;
      for (const Batch& batch : harness->batches) steps.push_back(lengths_in(batch));
      return steps;
    };
    const std::vector<Token> secret = fake_tokens(100, 0);
    for (const int guessed : {3, 61, 100}) {
      const std::vector<Token> guess = joined(fake_tokens(guessed, 0), fake_tokens(40, 1));
      start(options);
      const auto alone = steps_of(guess, kBob);
      start(options);
      steps_of(secret, kAlice);
      EXPECT_EQ(steps_of(guess, kBob), alone);
      EXPECT_EQ(stats().total_cached_tokens, 0);
      steps_of(secret, kAlice);
      EXPECT_EQ(stats().total_cached_tokens, 99);
    }
  }
}

TEST_P(ScopeTest, ARequestWaitsOnlyForALeaderOfItsScope) {
  for (const SchedulerOptions& options : each_kind_of_cache()) {
    start(options);
    add({.tokens = fake_tokens(100, 0), .max_tokens = 1, .scope = kAlice});
    const Recorder& stranger = add({.tokens = fake_tokens(100, 0), .max_tokens = 1, .scope = kBob});
    const Recorder& follower = add({.tokens = fake_tokens(100, 0), .max_tokens = 1, .scope = kAlice});
    harness->drain();
    EXPECT_EQ(harness->batches[0].segments.size(), 2);
    EXPECT_EQ(stranger.usage.cached_tokens, 0);
    EXPECT_EQ(follower.usage.cached_tokens, 99);
  }
}

TEST(Scopes, ReachTheDraftModel) {
  ImageKeys keys;
  Sequence sequence({.tokens = {1}, .scope = kAlice}, 1, {}, keys);
  EXPECT_EQ(sequence.continuation().scope, kAlice);
}

TEST(Scopes, CostNothingOnceTheirPagesAreGone) {
  GroupCache cache({.page_tokens = 4, .page_bytes = 1, .pages = 5});
  const std::vector<RowKey> tokens{1, 2, 3, 4, 5, 6};
  for (RowKey caller = 0; caller < 1000; ++caller) {
    PageTable table = cache.attach(cache.find({caller}, tokens), 0);
    if (caller % 2 == 0) {  // the others leave before their first step
      ASSERT_TRUE(cache.grow(table, 6));
      cache.commit(table, tokens, {});
      cache.publish_tail(table, tokens);
    }
    cache.release(table);
  }
  EXPECT_EQ(cache.tree_nodes(), 6);  // two scopes of two pages
}

}  // namespace
}  // namespace ingot
