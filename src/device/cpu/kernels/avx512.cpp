#ifdef __x86_64__

#include <immintrin.h>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

#include "device/cpu/kernels/avx512.inc"

}  // namespace
}  // namespace ingot::cpu

#include "device/cpu/kernels/table.inc"

constinit const ingot::cpu::Kernels ingot::cpu::kAvx512Kernels = make_table("avx512");

#endif
