// Which experts go to the CPU, beside a GPU that is only an account of memory.
#include "engine/expert_placement.hpp"

#include <gmock/gmock.h>

#include <climits>

#include "device/cpu/cpu_device.hpp"
#include "engine/fitting.hpp"
#include "plan/placement.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

constexpr int64_t kLayerBytes = int64_t{1} << 30;
constexpr const char* kRouted = "tests/fixtures/qwen3_5_moe";

/// Counts as the CPU does, and a gibibyte more for the experts of each layer, wherever they are placed.
class AccountingGpu final : public Device {
 public:
  AccountingGpu(CpuExperts help, int64_t host_layer_bytes)
      : help_(help), host_layer_bytes_(host_layer_bytes) {}

  std::string name() const override { return "a test's GPU"; }
  int64_t free_bytes() const override { return 64 * kLayerBytes; }
  double measure_bandwidth() const override { return 1; }
  StepLimits preferred_limits() const override { return {.rows = 4096, .segments = 8, .readouts = 8}; }
  CpuExperts cpu_experts() const override { return help_; }
  std::string kernel_for(const Weight& /*weight*/) const override { return "none"; }

  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    Footprint footprint = cpu_->footprint(plan, options);
    const int64_t moved = std::ssize(experts_on_cpu(plan));
    footprint.weight_bytes += (routed_layers(plan) - moved) * kLayerBytes;
    footprint.host_bytes = moved * host_layer_bytes_;
    return footprint;
  }

  std::unique_ptr<Executable> compile(const Plan& /*plan*/, const CompileOptions& /*options*/,
                                      const std::vector<int>& /*pages*/,
                                      const Monitor& /*monitor*/) const override {
    return nullptr;
  }

 private:
  std::unique_ptr<Device> cpu_ = make_cpu_device(1);
  CpuExperts help_;
  int64_t host_layer_bytes_;
};

struct Placing {
  CpuExperts help = CpuExperts::if_needed;
  int64_t host_layer_bytes = 1;
  const char* folder = kRouted;
  std::vector<std::string> notices;
  MemoryPlan memory;

  /// The layers that go to the CPU if the GPU has room for so many.
  size_t moved(double room_in_layers, const LoadOptions& options = {}) {
    const Machine machine(
        {std::make_unique<AccountingGpu>(help, host_layer_bytes), /*uses_host_memory=*/false},
        static_cast<int64_t>(room_in_layers * kLayerBytes));
    const Checkpoints checkpoints(folder, options);
    notices.clear();
    const OpenedModel model =
        open_within(machine, checkpoints, options,
                    {.on_notice = [&](std::string_view notice) { notices.emplace_back(notice); }});
    with_suggestions(machine, checkpoints, options,
                     [&] { memory = plan_beside_draft(*machine.device, model, checkpoints, options); });
    return experts_on_cpu(model.definition.plan).size();
  }
};

TEST(ExpertPlacement, MovesAsFewLayersAsFitAndSaysSo) {
  Placing placing;
  EXPECT_EQ(placing.moved(3.5), 0);
  EXPECT_THAT(placing.notices, testing::IsEmpty());
  EXPECT_EQ(placing.moved(2.5), 1);
  EXPECT_EQ(placing.moved(1.5), 2);
  EXPECT_THAT(placing.notices,
              testing::ElementsAre(testing::StartsWith("the experts of 2 of 3 layers run on the CPU")));
  EXPECT_EQ(placing.memory.host_bytes, 2);
  EXPECT_EQ(placing.moved(0.5), 3);
}

TEST(ExpertPlacement, LeavesRoomForLargeStepsAndADraftModel) {
  Placing placing;
  for (const double spare : {0.001, 0.01, 0.03, 0.1}) {
    EXPECT_GE(placing.moved(2 + spare), 1);
    EXPECT_GE(placing.memory.options.limits.rows, 2048) << spare;
  }
  EXPECT_EQ(placing.moved(4.5, {.draft = kRouted}), 2);
}

TEST(ExpertPlacement, AGivenCountIsKept) {
  Placing placing;
  EXPECT_EQ(placing.moved(4.5, {.cpu_experts = 2}), 2);
  EXPECT_THAT(placing.notices, testing::IsEmpty());
  EXPECT_EQ(placing.moved(4.5, {.cpu_experts = INT_MAX}), 3);
  EXPECT_ERROR(placing.moved(2.5, {.cpu_experts = 0}), ErrorCode::out_of_memory, "with --cpu-experts 1");
  EXPECT_ERROR(placing.moved(1.5, {.cpu_experts = 1}), ErrorCode::out_of_memory, "with --cpu-experts 2");
  EXPECT_ERROR(placing.moved(4.5, {.cpu_experts = -1}), ErrorCode::invalid_argument, "cpu_experts");
}

TEST(ExpertPlacement, ARefusalSaysThatExpertsHaveMoved) {
  EXPECT_ERROR(Placing().moved(0.0001), ErrorCode::out_of_memory, "of experts on the CPU");
}

TEST(ExpertPlacement, ADeterministicDeviceOnlySuggestsACount) {
  Placing placing{.help = CpuExperts::if_asked};
  EXPECT_ERROR(placing.moved(1.5), ErrorCode::out_of_memory, "with --cpu-experts 2");
  EXPECT_EQ(placing.moved(1.5, {.cpu_experts = 2}), 2);
}

TEST(ExpertPlacement, TakesNoMoreThanTheHostHolds) {
  Placing placing{.host_layer_bytes = free_memory().bytes * 2 / 3};
  EXPECT_EQ(placing.moved(2.5), 1);
  EXPECT_ERROR(placing.moved(1.5), ErrorCode::out_of_memory, "of the host's memory");
  EXPECT_THAT(placing.notices, testing::IsEmpty());
  EXPECT_ERROR(placing.moved(4.5, {.cpu_experts = 2}), ErrorCode::out_of_memory, "of the host's memory");
}

TEST(ExpertPlacement, OtherDevicesAndDenseModelsMoveNothing) {
  EXPECT_EQ((Placing{.folder = "tests/fixtures/qwen3"}.moved(1, {.cpu_experts = INT_MAX})), 0);
  EXPECT_EQ((Placing{.help = CpuExperts::always}.moved(4.5, {.cpu_experts = INT_MAX})), 0);
  Placing alone{.help = CpuExperts::never};
  EXPECT_ERROR(alone.moved(2.5), ErrorCode::out_of_memory, "the model needs");
  EXPECT_ERROR(alone.moved(4.5, {.cpu_experts = 1}), ErrorCode::unsupported, "only the cuda device");
}

}  // namespace
}  // namespace ingot
