#include "device/cpu/cpu_device.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "device/cpu/executable.hpp"
#include "device/cpu/instruction_sets.hpp"
#include "device/cpu/packed_matrix.hpp"

namespace ingot {
namespace {

using cpu::Kernels;

constexpr int kMaxThreads = 1024;

/// 0 if the system does not say.
int64_t last_cache_bytes() {
#ifdef _SC_LEVEL3_CACHE_SIZE
  return std::max<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 0);
#else
  return 0;
#endif
}

class CpuDevice final : public Device {
 public:
  CpuDevice(const Kernels& kernels, int threads)
      : kernels_(kernels), pool_(std::make_shared<cpu::ThreadPool>(threads)) {}

  std::string name() const override {
    return fmt::format("cpu ({}, {} thread{})", instructions(), pool_->size(), pool_->size() == 1 ? "" : "s");
  }

  std::string arithmetic() const override { return fmt::format("cpu ({})", instructions()); }

  int64_t free_bytes() const override { return free_memory_bytes(); }

  /// The best of a few passes over a buffer that no cache holds.
  double measure_bandwidth() const override {
    constexpr int64_t kTaskBytes = 1 << 20;
    const int64_t bytes = std::min(std::max<int64_t>(8 * last_cache_bytes(), 256 << 20), free_bytes() / 4);
    const auto tasks = static_cast<int>(std::max<int64_t>(bytes / kTaskBytes, 1));
    const LazyMemory memory(tasks * kTaskBytes);
    const auto data = [&](int task) { return memory.data() + task * kTaskBytes; };
    pool_->run(tasks, [&](int task, int /*thread*/) { std::memset(data(task), 1, kTaskBytes); });
    double best = 0;
    for (int pass = 0; pass < 8; ++pass) {
      const auto start = std::chrono::steady_clock::now();
      pool_->run(tasks, [&](int task, int /*thread*/) { kernels_.checksum(data(task), kTaskBytes); });
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best = std::max(best, static_cast<double>(tasks * kTaskBytes) / time.count());
    }
    return best;
  }

  StepLimits preferred_limits() const override { return {.rows = 264, .segments = 64, .readouts = 264}; }

  DraftCosts draft_costs(bool quantized) const override {
    if (is_portable()) return {.row = 0.9};
#if defined(__x86_64__)
    // Its vector units are half as wide as its instructions.
    if (__builtin_cpu_is("znver1")) return {.row = quantized ? 0.5 : 0.22};
#endif
    return Device::draft_costs(quantized);
  }

  CpuExperts cpu_experts() const override {
    return CpuExperts::always;
  }

  std::string kernel_for(const Weight& weight) const override {
    const WeightFormat& format = weight.format();
    if (cpu::input_form(kernels_, weight) == cpu::InputForm::split)
      return fmt::format("bf16 x two bf16, {}", instructions());
    if (!format.quantized()) return fmt::format("{} x f32, {}", name_of(format.type), instructions());
    if (format.has_byte_scales() || format == kIq4) {
      return fmt::format("{} x {}, {}", describe(format), cpu::takes_int8(format) ? "int8" : "f32",
                         instructions());
    }
    return fmt::format("int{} x int8, {}", format.bits, instructions());
  }

  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return cpu::footprint_of(kernels_, plan, options, pool_->size());
  }

  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    return cpu::make_executable(kernels_, pool_, plan, options, pages, monitor);
  }

 private:
  bool is_portable() const {
    return kernels_.multiply == cpu::kPortableKernels.multiply;
  }
  std::string instructions() const {
    return is_portable() ? "portable slow path" : kernels_.name;
  }

  Kernels kernels_;
  std::shared_ptr<cpu::ThreadPool> pool_;
};

}  // namespace

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels& kernels : cpu::usable_kernels()) names.emplace_back(kernels.name);
  return names;
}

std::unique_ptr<Device> make_cpu_device(int threads, const Kernels& kernels) {
  return std::make_unique<CpuDevice>(kernels, threads);
}

std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set) {
  if (threads < 0 || threads > kMaxThreads) {
    fail(ErrorCode::invalid_argument, "threads must be from 1 to {}, or 0 for one a core, not {}",
         kMaxThreads, threads);
  }
  for (const Kernels& kernels : cpu::usable_kernels()) {
    if (instruction_set.empty() || instruction_set == kernels.name) {
      return make_cpu_device(threads > 0 ? threads : usable_cores(), kernels);
    }
  }
  fail(ErrorCode::unsupported, "this processor does not run the instruction set '{}'", instruction_set);
}

}  // namespace ingot
