#include "device/cpu/instruction_sets.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#endif

namespace ingot::cpu {
namespace {

#if defined(__x86_64__)

std::vector<Kernels> vector_kernels() {
  __builtin_cpu_init();
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || (features & bit_F16C) == 0)
    return {};
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vnni")) {
    return {kAvx2Kernels};
  }
  return {kAvx512Kernels, kAvx2Kernels};
}

#elif defined(__aarch64__) && defined(__linux__)

std::vector<Kernels> vector_kernels() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) == 0) return {kNeonKernels};
  Kernels i8mm = kNeonKernels;
  i8mm.name = kNeonI8mmKernels.name;
  i8mm.matrix = kNeonI8mmKernels;
  return {i8mm, kNeonKernels};
}

#elif defined(__aarch64__) && defined(__APPLE__)

/// Every Mac with Apple silicon has the dot product.
std::vector<Kernels> vector_kernels() {
  return {kNeonKernels};
}

#else

std::vector<Kernels> vector_kernels() {
  return {};
}

#endif

}  // namespace

std::vector<Kernels> usable_kernels() {
  std::vector<Kernels> usable = vector_kernels();
  usable.push_back(kPortableKernels);
  return usable;
}

}  // namespace ingot::cpu
