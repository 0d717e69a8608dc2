#ifdef __aarch64__

#include <arm_neon.h>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

#include "device/cpu/kernels/neon.inc"

}  // namespace
}  // namespace ingot::cpu

#include "device/cpu/kernels/table.inc"

constinit const ingot::cpu::Kernels ingot::cpu::kNeonKernels = make_table("neon");

#endif
