// What a model gets of the memory of a machine that has a desktop, as macOS reports it.
#include "engine/machine.hpp"

#include <gtest/gtest.h>

#include "device/cpu/cpu_device.hpp"
#include "engine/opening.hpp"

namespace ingot {
namespace {

constexpr int64_t kIdleBytes = 64 << 20;

int64_t planned_budget(int64_t asked_bytes, std::optional<int64_t> idle_bytes,
                       const LoadOptions& options = {}) {
  const Machine machine({make_cpu_device(1)}, asked_bytes,
                        {.bytes = free_memory_bytes(), .idle_bytes = idle_bytes});
  const Checkpoints checkpoints("tests/fixtures/qwen3", options);
  const OpenedModel model = open_within(machine, checkpoints, options, {});
  MemoryRequest request = model.memory;
  if (const auto draft = open_draft(*machine.device, model, checkpoints, options))
    request.budget_bytes -= plan_memory(*machine.device, draft->definition.plan, draft->memory).total_bytes();
  EXPECT_EQ(plan_memory(*machine.device, model.definition.plan, request).options.context_tokens,
            model.definition.context_tokens);
  return model.memory.budget_bytes;
}

TEST(Desktop, AModelGetsWhatItNeedsWhenNothingIsIdle) {
  const int64_t needed = planned_budget(0, 0);
  EXPECT_LT(needed, kIdleBytes / 2);
  EXPECT_EQ(planned_budget(0, 0, {.draft = "tests/fixtures/qwen3"}), 2 * needed);
}

TEST(Desktop, ADefaultLeavesHalfOfWhatElseIsIdle) {
  const int64_t needed = planned_budget(0, 0);
  EXPECT_EQ(planned_budget(0, kIdleBytes), needed + (kIdleBytes - needed) / 2);
  EXPECT_GT(planned_budget(0, std::nullopt), kIdleBytes);
}

TEST(Desktop, AGivenBudgetIsNotLoweredToWhatIsIdle) {
  EXPECT_EQ(planned_budget(4 * kIdleBytes, kIdleBytes), 4 * kIdleBytes);
}

}  // namespace
}  // namespace ingot
