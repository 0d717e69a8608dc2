#include "runtime/memory/budget.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"

namespace ingot {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int kContext = 4096;

/// 10 MiB of weights, 64 KiB of scratch a row and an image token, and 1 KiB of cache a token in each group. A
/// state slot has 4 MiB.
class SizedDevice : public Device {
 public:
  std::string name() const override { return "sized"; }
  int64_t free_bytes() const override { return 8192 * kMiB; }
  double measure_bandwidth() const override { return 0; }
  StepLimits preferred_limits() const override { return {.rows = 512, .segments = 32, .readouts = 64}; }
  std::string kernel_for(const Weight& /*weight*/) const override { return {}; }
  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return {10 * kMiB,
            int64_t{options.limits.rows + options.image_tokens} << 16,
            {plan.groups.size(), PageShape{16, 16 << 10}},
            plan.states.empty() ? 0 : 4 * kMiB};
  }
  std::unique_ptr<Executable> compile(const Plan& /*plan*/, const CompileOptions& /*options*/,
                                      const std::vector<int>& /*pages*/,
                                      const Monitor& /*monitor*/) const override {
    return nullptr;
  }
};

const SizedDevice kDevice;
const Plan kFull{.groups = {{}}};

MemoryRequest within(int64_t bytes) {
  return {.budget_bytes = bytes, .context_tokens = kContext, .context_may_shrink = true};
}

TEST(MemoryPlan, StaysWithinEveryBudgetAndHoldsOneSequence) {
  const Plan mixed{.groups = {{}, {.window = 128}}};
  for (int64_t bytes = 11 * kMiB; bytes < 1000 * kMiB; bytes += bytes / 7) {
    const MemoryPlan plan = plan_memory(kDevice, mixed, within(bytes));
    const StepLimits& limits = plan.options.limits;
    EXPECT_LE(plan.total_bytes(), bytes);
    EXPECT_TRUE(0 < limits.segments && limits.segments <= limits.readouts && limits.readouts <= limits.rows);
    for (const GroupLayout& group : plan.groups) {
      EXPECT_GE(group.pages, group.least_pool(plan.options.context_tokens, limits.rows));
    }
  }
}

TEST(MemoryPlan, ShrinksStepsAndThenTheContext) {
  EXPECT_EQ(plan_memory(kDevice, kFull, within(200 * kMiB)).options.limits.rows, 512);
  const MemoryPlan tight = plan_memory(kDevice, kFull, within(16 * kMiB));
  EXPECT_EQ(tight.options.limits.rows, 32);
  EXPECT_EQ(tight.options.context_tokens, kContext - 2 * 16);
  EXPECT_EQ(tight.total_bytes(), 16 * kMiB);
}

TEST(MemoryPlan, AContextThatWasAskedForIsKeptOrRefused) {
  MemoryRequest request{.budget_bytes = 16 * kMiB, .context_tokens = kContext};
  EXPECT_EQ(plan_memory(kDevice, kFull, request).options.context_tokens, kContext);
  request.budget_bytes = 12 * kMiB;
  EXPECT_ERROR(plan_memory(kDevice, kFull, request), ErrorCode::out_of_memory,
               "needs 14.5 MiB of memory (10.0 MiB of weights, 512.0 KiB of scratch, 4.0 MiB of cache for a "
               "context of 4096 tokens), but the budget has 12.0 MiB");
}

TEST(MemoryPlan, LeavesWhatIsToBeSparedUnlessTheModelNeedsIt) {
  MemoryRequest request{.budget_bytes = 150 * kMiB, .context_tokens = kContext, .spare_bytes = 30 * kMiB};
  EXPECT_EQ(plan_memory(kDevice, kFull, request).total_bytes(), 120 * kMiB);
  request.budget_bytes = 15 * kMiB;
  EXPECT_EQ(plan_memory(kDevice, kFull, request).options.context_tokens, kContext);
}

TEST(MemoryPlan, PoolsAreNoLargerThanTheirUse) {
  MemoryRequest request = within(4000 * kMiB);
  request.max_running = 1;
  EXPECT_LT(plan_memory(kDevice, kFull, request).cache_bytes(), 9 * kMiB);
}

TEST(MemoryPlan, SlotsComeOutOfTheBudgetAndBoundWhatRuns) {
  for (const Plan& recurrent : {Plan{.groups = {{}}, .states = {{}}}, Plan{.states = {{}}}}) {
    EXPECT_ERROR(plan_memory(kDevice, recurrent, within(26 * kMiB)), ErrorCode::out_of_memory, "of cache");
    for (int64_t bytes = 27 * kMiB; bytes < 1000 * kMiB; bytes += bytes / 7) {
      const MemoryPlan plan = plan_memory(kDevice, recurrent, within(bytes));
      EXPECT_LE(plan.total_bytes(), bytes);
      EXPECT_GE(plan.cache_bytes(), plan.options.state_slots * 4 * kMiB);
      EXPECT_GT(plan.options.state_slots, plan.options.limits.segments);
    }
    EXPECT_EQ(plan_memory(kDevice, recurrent, within(1000 * kMiB)).options.limits.segments, 32);
  }
}

TEST(MemoryPlan, AllThatMayRunGetASlotBeforeAnyGetsMoreTokens) {
  /// Qwen3.6-35B-A3B at 4 bits on a GPU.
  class LargeDevice : public SizedDevice {
    StepLimits preferred_limits() const override { return {.rows = 4096, .segments = 256, .readouts = 256}; }
    Footprint footprint(const Plan& /*plan*/, const CompileOptions& options) const override {
      return {20'000 * kMiB, options.limits.rows * kMiB / 2, {PageShape{64, 64 * 20 << 10}}, 64 * kMiB};
    }
  };
  for (const int64_t mebibytes : {56'000, 64'000, 72'000}) {
    MemoryRequest request = within(mebibytes * kMiB);
    request.context_tokens = 262'144;
    const MemoryPlan plan = plan_memory(LargeDevice(), {.groups = {{}}, .states = {{}}}, request);
    EXPECT_EQ(plan.options.limits.segments, 256);
    EXPECT_EQ(plan.options.context_tokens, 262'144);
    EXPECT_LE(plan.total_bytes(), request.budget_bytes);
    EXPECT_GT(plan.total_bytes(), request.budget_bytes - 64 * kMiB);
  }
}

TEST(MemoryPlan, ALongContextLeavesRoomForWindowsAndSlots) {
  MemoryRequest request = within(1000 * kMiB);
  request.context_tokens = 1 << 20;
  const MemoryPlan recurrent = plan_memory(kDevice, {.groups = {{}}, .states = {{}}}, request);
  EXPECT_EQ(recurrent.options.limits.segments, 32);
  EXPECT_GT(recurrent.options.context_tokens, 600000);

  const MemoryPlan windowed = plan_memory(kDevice, {.groups = {{}, {.window = 1024}}}, request);
  EXPECT_GE(windowed.groups[1].pages * 16, 64 * 1024);
  EXPECT_LE(windowed.groups[1].pages * 16, 70 * 1024);
  EXPECT_GT(windowed.total_bytes(), 999 * kMiB);
}

Plan with_tower(bool sees_image) {
  return {.tower = Tower{.graph = {.widths = {4}, .outputs = {0}}},
          .decoder = {.nodes = {{op::Attention{.sees_image = sees_image}}}},
          .groups = {{.window = 128}}};
}

TEST(MemoryPlan, TheBoundOnImagesShrinksUnlessItWasAskedFor) {
  MemoryRequest request = within(1000 * kMiB);
  request.image_tokens = 2048;
  request.images_may_shrink = true;
  EXPECT_EQ(plan_memory(kDevice, with_tower(false), request).options.image_tokens, 2048);
  request.budget_bytes = 60 * kMiB;
  const MemoryPlan tight = plan_memory(kDevice, with_tower(false), request);
  EXPECT_EQ(tight.image_tokens, 256);
  EXPECT_EQ(tight.options.context_tokens, kContext);
  request.images_may_shrink = request.context_may_shrink = false;
  EXPECT_ERROR(plan_memory(kDevice, with_tower(false), request), ErrorCode::out_of_memory, "of scratch");
}

TEST(MemoryPlan, AStepHoldsAWholeImageBesideEveryStream) {
  for (int64_t bytes = 20 * kMiB; bytes < 1000 * kMiB; bytes += bytes / 7) {
    MemoryRequest request = within(bytes);
    request.image_tokens = 1120;
    request.images_may_shrink = true;
    const MemoryPlan plan = plan_memory(kDevice, with_tower(true), request);
    const StepLimits& limits = plan.options.limits;
    EXPECT_LE(plan.total_bytes(), bytes);
    EXPECT_GE(limits.rows, plan.options.image_tokens + limits.segments);
    EXPECT_GE(plan.groups[0].pages, plan.groups[0].least_pool(plan.options.context_tokens, limits.rows));
  }
}

TEST(Budget, ModelsShareItAndGiveItBack) {
  Budget budget(kDevice, 30 * kMiB);
  {
    const Budget::Lease lease(budget, kFull, within(0));
    EXPECT_EQ(budget.left_bytes(), 30 * kMiB - lease.plan().total_bytes());
    EXPECT_ERROR(Budget::Lease(budget, kFull, within(0)), ErrorCode::out_of_memory, "the budget has");
  }
  EXPECT_EQ(budget.left_bytes(), 30 * kMiB);
}

TEST(Budget, DefaultsToWhatIsFreeLessAMargin) {
  EXPECT_EQ(Budget(kDevice, 0).left_bytes(), (8192 - 512) * kMiB);
  EXPECT_EQ(Budget(kDevice, 9000 * kMiB).left_bytes(), (8192 - 512) * kMiB);
}

}  // namespace
}  // namespace ingot
