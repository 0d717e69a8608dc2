#include "device/cuda/cuda_device.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "device/cuda/blas.hpp"
#include "device/cuda/constants.hpp"
#include "device/cuda/executable.hpp"
#include "device/cuda/kernels/memory.hpp"
#include "device/cuda/loaded_program.hpp"

namespace ingot {
namespace {

/// What the driver takes later for kernels, graphs and the staging of weights.
constexpr int64_t kDriverBytes = 512 << 20;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, std::string gpu, bool deterministic, int cpu_threads)
      : index_(index), gpu_(std::move(gpu)), deterministic_(deterministic), cpu_threads_(cpu_threads) {}

  std::string name() const override {
    return fmt::format("cuda ({}{}{})", gpu_, deterministic_ ? ", deterministic" : "",
                       cuda::Blas::available() ? "" : "; no cuBLASLt, so prefill is slow");
  }

  int64_t free_bytes() const override {
    const cuda::DeviceScope scope(index_);
    size_t free = 0;
    size_t total = 0;
    cuda::check(cudaMemGetInfo(&free, &total), "query its memory");
    return std::max<int64_t>(0, static_cast<int64_t>(free) - kDriverBytes);
  }

  double measure_bandwidth() const override {
    const cuda::DeviceScope scope(index_);
    const auto buffer =
        cuda::Buffer::on_device(std::clamp<int64_t>(free_bytes(), kDriverBytes / 2, int64_t{2} << 30));
    const auto stream = cuda::make_stream();
    const cuda::Queue queue = cuda::Queue::on(stream.get());
    // Beside a loaded model the buffer is small, and a single pass would mostly time its launch.
    constexpr int kPasses = 64;
    const double seconds = cuda::shortest_time(
        queue, 3, [&] { cuda::read_zeros(queue, buffer.data(), buffer.bytes(), kPasses); });
    return kPasses * static_cast<double>(buffer.bytes()) / seconds;
  }

  StepLimits preferred_limits() const override { return {.rows = 4096, .segments = 256, .readouts = 256}; }
  DraftCosts draft_costs(bool quantized) const override {
    return {.row = 0.01, .step = quantized ? 0.25 : 0.12};
  }

  CpuExperts cpu_experts() const override {
    return deterministic_ ? CpuExperts::if_asked : CpuExperts::if_needed;
  }

  std::string kernel_for(const Weight& weight) const override {
    const WeightFormat& format = weight.format();
    const cuda::Matrix layout = cuda::layout_of(format);
    if (!format.quantized())
      return format.type == FloatType::bf16 ? "bf16 tensor cores" : "bf16 tensor cores, rounded at load";
    const cuda::DeviceScope scope(index_);
    if (layout.row_scaled && !deterministic_ && cuda::Queue::on(nullptr).fp8)
      return "fp8 tensor cores, or bf16 for few rows";
    const int bits = cuda::bits_of(layout.codes);
    return fmt::format("{}{} into bf16 tensor cores{}", format.has_byte_scales() ? "fp" : "int", bits,
                       bits == format.bits ? "" : ", widened at load");
  }

  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    const cuda::DeviceScope scope(index_);
    Footprint footprint = cuda::footprint_of(plan, {options, deterministic_, cpu_threads_});
    footprint.scratch_bytes += 2 * cuda::kInputBytes;
    return footprint;
  }

  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    cuda::select_device(index_);  // The executable stays on this thread.
    return cuda::compile(plan, {options, deterministic_, cpu_threads_}, pages, monitor);
  }

 private:
  int index_;
  std::string gpu_;
  bool deterministic_;
  int cpu_threads_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(int index, bool deterministic, int cpu_threads) {
  const auto require = [](cudaError_t status) {
    if (status != cudaSuccess)
      fail(ErrorCode::unsupported, "no CUDA GPU can be used: {}", cudaGetErrorString(status));
  };
  int count = 0;
  int driver = 0;
  require(cudaDriverGetVersion(&driver));
  if (driver == 0) fail(ErrorCode::unsupported, "no CUDA GPU can be used: no NVIDIA driver is installed");
  require(cudaGetDeviceCount(&count));
  count = std::min(count, cuda::kMostDevices);
  if (index < 0 || index >= count)
    fail(ErrorCode::unsupported, "there is no CUDA GPU {}: they are numbered from 0 to {}", index, count - 1);
  cudaDeviceProp gpu{};
  require(cudaGetDeviceProperties(&gpu, index));
  if (gpu.major < 8) {
    fail(ErrorCode::unsupported, "the {} has compute capability {}.{}, and ingot needs 8.0 or later",
         gpu.name, gpu.major, gpu.minor);
  }
  return std::make_unique<CudaDevice>(index, gpu.name, deterministic,
                                      cpu_threads > 0 ? cpu_threads : usable_cores());
}

}  // namespace ingot
