#include "device/cuda/driver.hpp"
#include "device/cuda/kernels/probe.hpp"

namespace ingot::cuda {
namespace {

constexpr int kMark = 32;

// It never runs: its attributes tell which of its versions the driver has chosen.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(kMark) probe_kernel() {}
#else
__global__ void __launch_bounds__(2 * kMark) probe_kernel() {}
#endif

}  // namespace

bool runs_sm90a_code() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe_kernel), "load a kernel");
  return attributes.maxThreadsPerBlock == kMark;
}

}  // namespace ingot::cuda
