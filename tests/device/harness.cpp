// The devices that the suites run on.
#include "device/harness.hpp"

#include "device/cpu/cpu_device.hpp"
#include "device/cpu/instruction_sets.hpp"
#include "device/emulated_amx.hpp"
#include "device/emulated_kernels.hpp"
#include "ingot/error.hpp"
#include "plan/placement.hpp"
#include "support/required_devices.hpp"
#ifdef INGOT_TEST_CUDA
#include "device/cuda/cuda_device.hpp"
#endif
#ifdef INGOT_HAS_MLX
#include "device/mlx/mlx_device.hpp"
#endif

namespace ingot::test {
namespace {

// The CPU sums in f32. It rounds the inputs of quantized products to int8 (0.5% a product), and its cache
// to f16 or int8. CUDA rounds every activation to bf16 (0.2% each time). Scores of a spread of 2 double the
// error of queries and keys.
constexpr Tolerances kCpuTolerances{1e-5, 0.015, 0.002, 0.03, 0.06, 1e-4};
constexpr Tolerances kCudaTolerances{0.012, 0.015, 0.025, 0.04, 0.06, 0.025};

constexpr const char* kEmulatedAmx = "amx_emulated";

/// Places all the experts of each plan on the CPU.
class PlacingDevice final : public Device {
 public:
  explicit PlacingDevice(std::unique_ptr<Device> gpu) : gpu_(std::move(gpu)) {}

  std::string name() const override { return gpu_->name(); }
  int64_t free_bytes() const override { return gpu_->free_bytes(); }
  double measure_bandwidth() const override { return gpu_->measure_bandwidth(); }
  StepLimits preferred_limits() const override { return gpu_->preferred_limits(); }
  std::string kernel_for(const Weight& weight) const override { return gpu_->kernel_for(weight); }
  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return gpu_->footprint(placed(plan), options);
  }
  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    return gpu_->compile(placed(plan), options, pages, monitor);
  }

 private:
  static Plan placed(Plan plan) {
    place_experts_on_cpu(plan, routed_layers(plan));
    return plan;
  }

  std::unique_ptr<Device> gpu_;
};

std::vector<std::string> cpu_names() {
  std::vector<std::string> names = cpu_instruction_sets();
  if (names.front() == "avx512") names.emplace_back(kEmulatedAmx);
  return names;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names = cpu_names();
  names.emplace_back("cuda");
  names.emplace_back("cuda_deterministic");
  names.emplace_back("mlx");
  return names;
}

std::vector<std::string> attention_names() {
  std::vector<std::string> names = device_names();
#ifdef INGOT_EMULATES_KERNELS
  names.emplace_back("mlx_paged");
#endif
  return names;
}

std::vector<std::string> experts_names() {
  std::vector<std::string> names = device_names();
  names.insert(names.end(), {"cuda_cpu_experts", "cuda_deterministic_cpu_experts"});
  return names;
}

bool is_accelerator(const std::string& name) {
  return name.starts_with("cuda") || name.starts_with("mlx");
}

std::unique_ptr<Device> open_accelerator(const std::string& name) {
#ifdef INGOT_TEST_CUDA
  if (name.starts_with("cuda")) return make_cuda_device(0, name.starts_with("cuda_deterministic"), 3);
#endif
#ifdef INGOT_HAS_MLX
  if (name == "mlx") return make_mlx_device(2);
#endif
#ifdef INGOT_EMULATES_KERNELS
  if (name == "mlx_paged") return make_mlx_device(2, std::make_shared<EmulatedKernels>());
#endif
  throw Error(ErrorCode::unsupported, "built without " + name);
}

std::string parameter_name(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Devices, DeviceTest, testing::ValuesIn(device_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(Devices, AttentionTest, testing::ValuesIn(attention_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(Devices, ExpertsTest, testing::ValuesIn(experts_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(InstructionSets, CpuTest, testing::ValuesIn(cpu_names()), parameter_name);

std::unique_ptr<Device> open_cpu(int threads, const std::string& instruction_set) {
#ifdef __x86_64__
  if (instruction_set == kEmulatedAmx)
    return make_cpu_device(threads, cpu::with_matrix_unit(cpu::kAvx512Kernels, cpu::kEmulatedAmxKernels));
#endif
  return make_cpu_device(threads, instruction_set);
}

void DeviceTest::SetUp() {
  const std::string& name = GetParam();
  if (!is_accelerator(name)) {
    device_ = open_cpu(3, name);
    return;
  }
  try {
    device_ = open_accelerator(name);
    if (name.ends_with("_cpu_experts")) device_ = std::make_unique<PlacingDevice>(std::move(device_));
  } catch (const Error& error) {
    if (is_required(name.substr(0, name.find('_')))) throw;
    GTEST_SKIP() << error.what();
  }
}

Tolerances DeviceTest::tolerances() const {
  return is_accelerator(GetParam()) ? kCudaTolerances : kCpuTolerances;
}

}  // namespace ingot::test
