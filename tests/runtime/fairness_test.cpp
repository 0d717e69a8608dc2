// Requests share the running slots and the pages, however many choices each has.
#include "runtime/scheduler_fixture.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

SchedulerOptions with_long_queue(int pages, int segments = 4) {
  SchedulerOptions options = options_with(pages);
  options.limits.segments = segments;
  options.max_waiting = 200;
  return options;
}

int ended(const std::vector<std::shared_ptr<Recorder>>& group) {
  return static_cast<int>(std::ranges::count_if(group, [](const auto& one) { return one->ends > 0; }));
}

size_t tokens_of(const std::vector<std::shared_ptr<Recorder>>& group) {
  size_t tokens = 0;
  for (const auto& one : group) tokens += one->reply.size();
  return tokens;
}

using FairnessTest = SchedulerTest;

INSTANTIATE_TEST_SUITE_P(Depth, FairnessTest, testing::Values(1, 2));

TEST_P(FairnessTest, AShortRequestTakesASlotFromManyChoicesAtOnce) {
  SchedulerOptions recurrent = with_long_queue(100);
  recurrent.states = {.slots = 6, .slot_bytes = 1};
  for (const SchedulerOptions& options : {with_long_queue(100), recurrent}) {
    start(options);
    add_choices({.tokens = fake_tokens(10, 0), .max_tokens = 40}, 16);
    for (int i = 0; i < 5; ++i) harness->step();
    EXPECT_LE(steps_until_end(add({.tokens = fake_tokens(5, 1), .max_tokens = 2})), 3);
    harness->drain();
    EXPECT_EQ(stats().total_preemptions, 1);
    EXPECT_EQ(harness->rows, 16 * (10 + 39) + (5 + 1) - stats().total_cached_tokens);  // none runs twice
  }
}

TEST_P(FairnessTest, AShortRequestTakesPagesFromManyChoices) {
  start(with_long_queue(20, /*segments=*/8));
  std::vector<Request> prompts;
  for (int i = 0; i < 12; ++i) prompts.push_back({.tokens = fake_tokens(20, i), .max_tokens = 20});
  const auto group = add_group(std::move(prompts));
  for (int i = 0; i < 3; ++i) harness->step();
  ASSERT_LT(stats().running, 8);
  EXPECT_LE(steps_until_end(add({.tokens = fake_tokens(60, 99), .max_tokens = 2})), 4);
  EXPECT_EQ(ended(group), 0);
}

TEST_P(FairnessTest, TwoGroupsGetEqualShares) {
  start(with_long_queue(200));
  const auto first = add_choices({.tokens = {1}, .max_tokens = 30}, 40);
  harness->step();
  const auto second = add_choices({.tokens = {2}, .max_tokens = 30}, 8);
  for (int i = 0; i < 100; ++i) harness->step();
  EXPECT_NEAR(tokens_of(first), tokens_of(second), 12);
  EXPECT_EQ(stats().total_preemptions, 2);
}

TEST_P(FairnessTest, WithOneSlotRequestsTakeTurns) {
  start(with_long_queue(100, /*segments=*/1));
  const auto group = add_choices({.tokens = {1}, .max_tokens = 10}, 20);
  harness->step();
  const Recorder& single = add({.tokens = {2}, .max_tokens = 2});
  steps_until_end(single);
  EXPECT_EQ(ended(group), 1);
}

TEST_P(FairnessTest, SingleRequestsWithoutEndDoNotStarveAGroup) {
  start(with_long_queue(100));
  const auto group = add_choices({.tokens = {1}, .max_tokens = 5}, 10);
  for (int i = 0; i < 300 && ended(group) < 10; ++i) {
    while (stats().waiting < 14) add({.tokens = {2}, .max_tokens = 5});
    harness->step();
  }
  EXPECT_EQ(ended(group), 10);
}

TEST_P(FairnessTest, ManyShortPromptsDoNotStarveALongerOne) {
  SchedulerOptions options = with_long_queue(400);
  options.limits.rows = 32;
  start(options);
  std::vector<Request> prompts;
  for (int i = 0; i < 100; ++i) prompts.push_back({.tokens = fake_tokens(30, i), .max_tokens = 1});
  const auto group = add_group(std::move(prompts));
  harness->step();
  steps_until_end(add({.tokens = fake_tokens(64, 999), .max_tokens = 1}));
  EXPECT_LT(ended(group), 15);
}

TEST_P(FairnessTest, AGroupThatTheQueueCannotTakeWholeIsNotAdded) {
  start(options_with(100));
  EXPECT_ERROR(add_choices({.tokens = {1}, .max_tokens = 1}, 9), ErrorCode::overloaded, "4 may wait");
  EXPECT_FALSE(harness->scheduler.busy());
  add_choices({.tokens = {1}, .max_tokens = 1}, 8);
}

}  // namespace
}  // namespace ingot
