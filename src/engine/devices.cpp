#include "engine/devices.hpp"

#include "base/fail.hpp"
#include "base/gpu_presence.hpp"
#include "device/cpu/cpu_device.hpp"

#ifdef INGOT_HAS_CUDA
#include "device/cuda/cuda_device.hpp"
#endif
#ifdef INGOT_HAS_MLX
#include "device/mlx/mlx_device.hpp"
#endif

namespace ingot {
namespace {

OpenedDevice open_cuda([[maybe_unused]] const EngineOptions& options) {
#ifdef INGOT_HAS_CUDA
  return {.device = make_cuda_device(options.device_index, options.deterministic, options.threads),
          .uses_host_memory = false};
#else
  fail(ErrorCode::unsupported, "the cuda device is not in this build");
#endif
}

OpenedDevice open_mlx(const EngineOptions& options) {
  if (options.deterministic)
    fail(ErrorCode::unsupported, "the mlx device cannot be deterministic: choose the cpu device for that");
#ifdef INGOT_HAS_MLX
  return {.device = make_mlx_device(options.threads), .uses_host_memory = mlx_uses_host_memory()};
#else
  fail(ErrorCode::unsupported, "the mlx device is not in this build");
#endif
}

OpenedDevice open_fastest(const EngineOptions& options) {
  std::string unused_gpu;
#ifdef INGOT_HAS_MLX
  if (mlx_has_metal()) return open_mlx(options);
  if (kHasAppleGpu) unused_gpu = "MLX cannot reach it through Metal";
#else
  if (kHasAppleGpu) unused_gpu = "the mlx device is not in this build";
#endif
  try {
    return open_cuda(options);
  } catch (const Error& error) {
    if (has_nvidia_gpu()) unused_gpu = error.what();
  }
  return {.device = make_cpu_device(options.threads), .unused_gpu = unused_gpu};
}

}  // namespace

OpenedDevice open_device(const EngineOptions& options) {
  const int index = options.device_index;
  if (index != 0 && (options.device == DeviceKind::cpu || options.device == DeviceKind::mlx))
    fail(ErrorCode::invalid_argument, "device_index is {}, but only the cuda device has more than 0", index);
  switch (options.device) {
    case DeviceKind::automatic:
      return index == 0 ? open_fastest(options) : open_cuda(options);
    case DeviceKind::cpu:
      return {make_cpu_device(options.threads)};
    case DeviceKind::cuda:
      return open_cuda(options);
    case DeviceKind::mlx:
      return open_mlx(options);
  }
  fail(ErrorCode::invalid_argument, "there is no device of kind {}", static_cast<int>(options.device));
}

}  // namespace ingot
