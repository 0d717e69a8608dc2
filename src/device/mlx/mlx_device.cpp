#include "device/mlx/mlx_device.hpp"

#include <mlx/transforms.h>
#include <mlx/version.h>

#include <algorithm>
#include <chrono>

#include "base/system.hpp"
#include "device/mlx/executable.hpp"
#include "device/mlx/memory.hpp"

namespace ingot {
namespace mlx_device {
namespace {

class MlxDevice final : public Device {
 public:
  explicit MlxDevice(int threads) : threads_(threads) {}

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

  StepLimits preferred_limits() const override { return {.rows = 1024, .segments = 32, .readouts = 64}; }

  std::string kernel_for(const Weight& weight) const override {
    return fmt::format("MLX {}matmul, {}{}", weight.format().quantized() ? "quantized_" : "",
                       name_of(product_type(weight.format())), on_gpu() ? "" : ", CPU slow path");
  }

  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return footprint_of(plan, options);
  }

  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    return make_executable(plan, options, pages, threads_, monitor);
  }

 private:
  int threads_;
};

}  // namespace
}  // namespace mlx_device

bool mlx_has_gpu() {
  return mlx_device::on_gpu();
}

std::unique_ptr<Device> make_mlx_device(int threads) {
  return std::make_unique<mlx_device::MlxDevice>(threads > 0 ? threads : usable_cores());
}

}  // namespace ingot
