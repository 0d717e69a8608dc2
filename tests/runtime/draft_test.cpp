// Speculation in the scheduler. As in all its tests, every reply must equal the one without drafts.
#include "runtime/scheduler_fixture.hpp"

namespace ingot {
namespace {

constexpr DraftCosts kCpu{.row = 0.15};
constexpr DraftCosts kGpu{.row = 0.015, .step = 0.25};

SchedulerOptions guessing(DraftCosts costs, int pages = 400, int window = 0) {
  SchedulerOptions options = options_with(pages, window);
  options.drafts = {.enabled = true, .costs = costs};
  return options;
}

SchedulerOptions with_model(SchedulerOptions options) {
  options.drafts.model = {.step_cost = 0.2, .context_tokens = 2000, .vocabulary_size = kFakeVocabulary};
  return options;
}

SchedulerOptions with_layer(SchedulerOptions options, int state_slots = 0) {
  options = with_model(options);
  options.drafts.model->is_layer = true;
  options.states = {.slots = state_slots, .slot_bytes = 1};
  return options;
}

std::vector<Guess> sure(int count, double chance) {
  return std::vector<Guess>(count, {0, chance});
}

/// Shows `guesser` the keys from `first` on, one at a time.
void feed(NgramGuesser& guesser, std::span<const RowKey> keys, size_t first) {
  for (size_t length = first; length <= keys.size(); ++length) guesser.observe(keys.first(length));
}

std::vector<Token> tokens_of(const std::vector<Guess>& guesses) {
  std::vector<Token> tokens;
  for (const Guess& guess : guesses) tokens.push_back(guess.token);
  return tokens;
}

TEST(NgramGuesser, FollowsTheLongestMatchIntoItsOwnGuessesButNotIntoAnImage) {
  const auto after = [](const std::vector<RowKey>& keys) {
    NgramGuesser guesser;
    guesser.observe(keys);
    return tokens_of(guesser.guesses(keys, 5, 0));
  };
  EXPECT_EQ(after({1, 2, 3, 4, 5, 6, 3, 4, 7, 1, 2, 3, 4}), (std::vector<Token>{5, 6, 3, 4, 7}));
  EXPECT_EQ(after({9, 1, 2, 1, 2}), (std::vector<Token>{1, 2, 1, 2, 1}));
  EXPECT_EQ(after({1, 2, 3, -1, -1, 1, 2}), std::vector<Token>{3});
  EXPECT_EQ(after({1, 2, 3, 2}), std::vector<Token>{});
}

TEST(NgramGuesser, FindsItsPlaceAgainAfterAnEdit) {
  std::vector<RowKey> keys;
  for (int i = 0; i < 3000; ++i) keys.push_back(i);
  for (int i = 0; i < 2000; ++i) keys.push_back(i == 1970 ? 9999 : i);
  NgramGuesser guesser;
  feed(guesser, keys, 10);
  const std::vector<Guess> guesses = guesser.guesses(keys, 15, 0.5);
  ASSERT_EQ(guesses.size(), 15);
  EXPECT_EQ(guesses.back().token, 2014);
}

TEST(ChooseDrafts, WeighsChancesAgainstRows) {
  const auto chosen = [](Offer offer, int streams, DraftCosts costs, int spare = 100) {
    return choose_drafts({&offer, 1}, streams, spare, costs)[0];
  };
  EXPECT_EQ(chosen(sure(15, 0.99), 1, kCpu), 15);
  EXPECT_EQ(chosen(sure(15, 0.99), 1, kCpu, /*spare=*/4), 4);
  EXPECT_EQ(chosen(sure(15, 0.5), 1, kCpu), 2);
  EXPECT_EQ(chosen(sure(15, 0.5), 16, kCpu), 0);
  EXPECT_EQ(chosen(sure(15, 0.1), 1, kCpu), 0);
  EXPECT_EQ(chosen(sure(15, 0.5), 1, kGpu), 5);
  EXPECT_EQ(chosen(sure(15, 0.5), 16, kGpu), 0);  // one stream's gain does not pay for all to wait
}

using DraftTest = SchedulerTest;

INSTANTIATE_TEST_SUITE_P(Depth, DraftTest, testing::Values(1, 2));

TEST_P(DraftTest, APerfectDraftModelIsAlwaysRightAtAnyTemperatureAndUnderPenalties) {
  start(with_model(guessing(kCpu)));
  const SamplerSettings sampler{.temperature = 1.5, .frequency_penalty = 0.25, .seed = 7};
  add({.tokens = fake_tokens(2, 0),
       .max_tokens = 30,
       .min_tokens = 30,
       .end_tokens = {0},
       .sampler = sampler});
  harness->drain();
  EXPECT_GT(stats().total_accepted_tokens, 15);
  EXPECT_EQ(stats().total_accepted_tokens, stats().total_drafted_tokens);
  EXPECT_EQ(harness->rows, 2 + 29);
}

TEST_P(DraftTest, RejectedRowsReachNeitherThePrefixCacheNorAWindow) {
  for (const int window : {0, 12}) {
    start(with_model(guessing({}, 400, window)), /*flaw=*/3);
    const Recorder& first = run(fake_tokens(20, 0), 100);
    EXPECT_LT(stats().total_accepted_tokens, stats().total_drafted_tokens);
    std::vector<Token> next = first.prompt;
    for (const ScoredToken& scored : first.reply) next.push_back(scored.token);
    EXPECT_GE(run(joined(next, {1, 2}), 5).usage.cached_tokens, 119);
  }
}

TEST_P(DraftTest, ARecurrentModelRunsNoAcceptedRowAgain) {
  for (SchedulerOptions options : {with_model(guessing({})), with_layer(guessing({}))}) {
    options.states = {.slots = 8, .slot_bytes = 1};
    start(options, /*flaw=*/2);
    run(fake_tokens(5, 0), 300);
    const int64_t rejected = stats().total_drafted_tokens - stats().total_accepted_tokens;
    EXPECT_GT(rejected, 20);
    EXPECT_GT(stats().total_accepted_tokens, 20);
    EXPECT_EQ(harness->rows, 5 + 299 + rejected);
  }
}

TEST_P(DraftTest, DraftsLeaveMostSnapshotsInPlace) {
  start(with_layer(guessing({}), /*state_slots=*/16));
  for (int seed = 1; seed <= 16; ++seed) run(joined(fake_tokens(40, seed), {seed % 6}), 1);
  run(fake_tokens(5, 0), 200);
  EXPECT_GT(stats().total_accepted_tokens, 120);
  EXPECT_GE(stats().cache_idle_bytes, 11);
  EXPECT_EQ(run(joined(fake_tokens(40, 12), {12 % 6}), 1).usage.cached_tokens, 40);
}

TEST_P(DraftTest, APerfectDraftLayerIsRightInABatchAndAfterACacheHit) {
  for (const int state_slots : {0, 40}) {
    start(with_layer(guessing({.row = 0.02}), state_slots));
    run(fake_tokens(40, 0), 30);
    for (int i = 0; i < 3; ++i) {
      add({.tokens = fake_tokens(40, i),
           .max_tokens = 30 + i,
           .sampler = SamplerSettings{.temperature = 1.5, .seed = 7}});
    }
    harness->drain();
    EXPECT_GT(stats().total_cached_tokens, 0);
    EXPECT_GT(stats().total_accepted_tokens, 80);
    // A few of the drafts are the context's.
    EXPECT_GT(stats().total_accepted_tokens, stats().total_drafted_tokens * 95 / 100);
  }
}

TEST_P(DraftTest, ALayerWithStateCarriesItThroughItsGuessesInABorrowedSlot) {
  // With four slots, there is a spare one for only one of three streams.
  for (const auto& [slots, least_accepted] : {std::pair(40, 80), {4, 20}}) {
    SchedulerOptions options = with_layer(guessing({.row = 0.02}), slots);
    options.drafts.model->has_state = true;
    start(options);
    run(fake_tokens(40, 0), 30);
    for (int i = 0; i < 3; ++i) add({.tokens = fake_tokens(40, i), .max_tokens = 30 + i});
    harness->drain();
    EXPECT_GT(stats().total_accepted_tokens, least_accepted);
    EXPECT_GT(stats().total_accepted_tokens, stats().total_drafted_tokens * 9 / 10);
    EXPECT_EQ(stats().cache_used_bytes, 0);
  }
}

TEST_P(DraftTest, GuessesThatDoNotPayStop) {
  for (const SchedulerOptions& options :
       {with_model(guessing({.row = 0.3})), with_layer(guessing({.row = 0.3}))}) {
    start(options, /*flaw=*/1);
    run(fake_tokens(20, 0), 1500);
    EXPECT_LT(harness->draft_requests, 30);
    EXPECT_LT(stats().total_drafted_tokens, 100);
    const auto ran_ahead = [](const Batch& batch) { return batch.tokens[0] == kLastSample; };
    EXPECT_GE(std::count_if(harness->batches.begin(), harness->batches.end(), ran_ahead),
              GetParam() > 1 ? 1200 : 0);
  }
}

TEST_P(DraftTest, GoodGuessesStopTooWhereAStepWithDraftsCostsMoreThanTheyYield) {
  start(with_layer(guessing({.row = 0.1, .step = 3})), /*flaw=*/3);
  run(fake_tokens(20, 0), 1500);
  EXPECT_LT(harness->draft_requests, 100);
}

TEST_P(DraftTest, TheDraftModelReadsALongPromptWhileItsStreamGoesOn) {
  SchedulerOptions options = with_model(guessing({.row = 0.3}));
  options.limits.rows = 64;
  start(options);
  const Recorder& recorder = add({.tokens = fake_tokens(1000, 0), .max_tokens = 200});
  while (harness->draft_requests < 10) harness->step();
  EXPECT_LT(stats().total_accepted_tokens, 5);
  EXPECT_GE(recorder.reply.size(), 10);
  harness->drain();
  EXPECT_GT(stats().total_accepted_tokens, 100);
}

TEST_P(DraftTest, ConstrainedRequestsHaveThemToo) {
  for (const SchedulerOptions& options : {with_model(guessing({})), with_layer(guessing({}), 20)}) {
    start(options);
    add({.tokens = fake_tokens(50, 0), .max_tokens = 50, .constraint = fake_constraint()});
    harness->drain();
    EXPECT_GT(stats().total_accepted_tokens, 0);
  }
}

TEST_P(DraftTest, ASequenceThatTurnsLongRunsAgainOnceAndIsCachedApart) {
  for (SchedulerOptions options : {options_with(400), with_layer(guessing({}))}) {
    options.longest_short = 50;
    start(options);
    const Recorder& first = run(fake_tokens(40, 0), 30);
    EXPECT_EQ(harness->rows - (stats().total_drafted_tokens - stats().total_accepted_tokens), 50 + 69);
    std::vector<Token> all = first.prompt;
    for (const ScoredToken& scored : first.reply) all.push_back(scored.token);
    EXPECT_EQ(run(all, 1).usage.cached_tokens, 69);
    all.resize(45);
    EXPECT_EQ(run(all, 1).usage.cached_tokens, 44);
  }
}

TEST(GroupCache, SpendsAPartialPageThatIsCopied) {
  GroupCache cache({.page_tokens = 8, .pages = 10, .spends_tails = true});
  for (const std::vector<RowKey>& keys : {std::vector<RowKey>{1, 2, 9}, {1, 2, 3, 9}, {1, 2, 3, 4, 9}}) {
    const GroupCache::Path path = cache.find({}, keys);
    PageTable table = cache.attach(path, path.tokens);
    ASSERT_TRUE(cache.grow(table, 8));
    cache.commit(table, keys, {});
    cache.publish_tail(table, keys);
    cache.release(table);
    EXPECT_EQ(cache.idle_pages(), 1);
  }
}

}  // namespace
}  // namespace ingot
