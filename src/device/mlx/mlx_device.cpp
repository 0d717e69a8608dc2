#include "device/mlx/mlx_device.hpp"

#include <mlx/transforms.h>
#include <mlx/version.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/system.hpp"
#include "checkpoint/widening.hpp"
#include "device/mlx/executable.hpp"
#include "device/mlx/gpu_kernels.hpp"
#include "device/mlx/memory.hpp"
#include "device/mlx/paged_check.hpp"

namespace ingot {
namespace mlx_device {
namespace {

class MlxDevice final : public Device {
 public:
  MlxDevice(int threads, std::shared_ptr<PagedKernels> kernels)
      : threads_(threads), kernels_(std::move(kernels)) {}

  std::string name() const override {
    return with_mlx([] {
      const std::string hardware =
          on_gpu() ? std::get<std::string>(mx::device_info().at("device_name")) : "cpu";
      return fmt::format("mlx ({}, MLX {})", hardware, mx::version());
    });
  }

  int64_t free_bytes() const override { return with_mlx(usable_bytes); }

  /// The best of a few sums over a buffer that is larger than the caches.
  double measure_bandwidth() const override {
    constexpr int kRowFloats = 1 << 14;
    const auto rows = static_cast<int>(std::clamp<int64_t>(free_bytes() / 16 / kRowFloats, 1, 1 << 13));
    return with_mlx([&] {
      const mx::array buffer = mx::reshape(mx::arange(rows * kRowFloats), {rows, kRowFloats});
      mx::eval(buffer);
      double best = 0;
      for (int pass = 0; pass < 4; ++pass) {
        const auto start = std::chrono::steady_clock::now();
        mx::eval(mx::sum(buffer, 1));
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        best = std::max(best, static_cast<double>(buffer.nbytes()) / time.count());
      }
      return best;
    });
  }

  StepLimits preferred_limits() const override { return {.rows = 2048, .segments = 32, .readouts = 64}; }

  /// Estimates. A GPU multiplies a few rows by a matrix in little more than the time of one, but not as
  /// freely as tensor cores would. A step that cannot run ahead leaves it idle while the graph is built.
  /// MLX's CPU build stands in for a GPU, and so drafts as one does.
  DraftCosts draft_costs(bool quantized) const override {
    return {.row = quantized ? 0.2 : 0.1, .step = 0.2};
  }

  std::string attention_for(const Plan& plan, bool int8_cache) const override {
    const std::string obstacle = obstacle_to_paging(plan, int8_cache);
    return obstacle.empty() ? "paged kernel" : fmt::format("MLX's own, on gathered pages ({})", obstacle);
  }

  std::string kernel_for(const Weight& weight) const override {
    const WeightFormat format = widened(weight.format());
    return fmt::format("MLX {}matmul, {}{}{}", format.quantized() ? "quantized_" : "",
                       name_of(product_type(format)),
                       format.bits == weight.format().bits ? "" : ", widened to 8 bits at load",
                       on_gpu() ? "" : ", CPU slow path");
  }

  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return footprint_of(plan, options);
  }

  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    const bool paged = obstacle_to_paging(plan, options.int8_cache).empty();
    return make_executable(plan, options, pages, paged ? kernels_ : nullptr, threads_, monitor);
  }

 private:
  std::string obstacle_to_paging(const Plan& plan, bool int8_cache) const {
    if (!kernels_) return "the paged kernel needs a GPU";
    return with_mlx([&] { return check_paged_kernels(kernels_, plan, int8_cache); });
  }

  int threads_;
  std::shared_ptr<PagedKernels> kernels_;
};

}  // namespace
}  // namespace mlx_device

bool mlx_has_metal() {
  return mlx_device::on_gpu() && mlx_uses_host_memory();
}

bool mlx_uses_host_memory() {
  return !mlx_device::on_cuda();
}

std::unique_ptr<Device> make_mlx_device(int threads) {
  // MLX keeps no binary interface from one release to the next, and Homebrew upgrades it in place.
  const std::string built = fmt::format("{}.{}.{}", MLX_VERSION_MAJOR, MLX_VERSION_MINOR, MLX_VERSION_PATCH);
  if (const std::string found = mlx::core::version(); found != built && !found.starts_with(built + "."))
    fail(ErrorCode::unsupported, "ingot was built for MLX {}, but loaded MLX {}: build it again", built,
         found);
  // MLX's CUDA build throws once it has seen some hundred shapes of step, as any server does.
  if (mlx_device::on_cuda()) setenv("MLX_ENABLE_CACHE_THRASHING_CHECK", "0", /*replace=*/0);
  return make_mlx_device(threads, mlx_device::with_mlx(mlx_device::gpu_paged_kernels));
}

std::unique_ptr<Device> make_mlx_device(int threads, std::shared_ptr<mlx_device::PagedKernels> kernels) {
  return std::make_unique<mlx_device::MlxDevice>(threads > 0 ? threads : usable_cores(), std::move(kernels));
}

}  // namespace ingot
