#include "device/cpu/instruction_sets.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace ingot::cpu {
namespace {

#if defined(__x86_64__)

/// Linux lets a process use the tiles only once it has asked.
bool may_use_amx() {
#ifdef __linux__
  constexpr unsigned kBf16TilesAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return (features & kBf16TilesAndInt8) == kBf16TilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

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
  if (!may_use_amx()) return {kAvx512Kernels, kAvx2Kernels};
  return {with_matrix_unit(kAvx512Kernels, kAmxKernels), kAvx512Kernels, kAvx2Kernels};
}

#elif defined(__aarch64__) && defined(__linux__)

std::vector<Kernels> vector_kernels() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) == 0) return {kNeonKernels};
  return {with_matrix_unit(kNeonKernels, kNeonI8mmKernels), kNeonKernels};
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

Kernels with_matrix_unit(Kernels vectors, const MatrixKernels& matrix) {
  vectors.name = matrix.name;
  vectors.matrix = matrix;
  return vectors;
}

std::vector<Kernels> usable_kernels() {
  std::vector<Kernels> usable = vector_kernels();
  usable.push_back(kPortableKernels);
  return usable;
}

}  // namespace ingot::cpu
