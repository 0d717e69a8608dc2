// The kernels, written once. Each instruction set includes this after its vector layer (see portable.cpp).
//
// Everything here has internal linkage, and calls no inline function from elsewhere, not even std::min: a
// copy of one with wide instructions could be linked into code that must run on any processor.
#include <utility>

namespace ingot::cpu {
namespace {

// clang-format off
#include "device/cpu/kernels/vectors.inc"
#include "device/cpu/kernels/rows.inc"
#include "device/cpu/kernels/float_matmul.inc"
#include "device/cpu/kernels/projection.inc"
#include "device/cpu/kernels/quantized_strip.inc"
#include "device/cpu/kernels/quantized_sums.inc"
#include "device/cpu/kernels/quantized_tile.inc"
#include "device/cpu/kernels/quantized_matmul.inc"
#include "device/cpu/kernels/fp8_matmul.inc"
#include "device/cpu/kernels/attention.inc"
#include "device/cpu/kernels/entries.inc"
#include "device/cpu/kernels/patch_attention.inc"
#include "device/cpu/kernels/gated_delta.inc"
// clang-format on

void multiply(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  const WeightFormat& format = panel.format;
  if (format.codec == Codec::mxfp8) return multiply_fp8(panel, x, out);
  if (format.bits != 0) return multiply_codes(panel, x, scratch, out);
  if (format.type == FloatType::bf16) return multiply_floats<FloatType::bf16>(panel, x, out);
  if (format.type == FloatType::f16) return multiply_floats<FloatType::f16>(panel, x, out);
  multiply_floats<FloatType::f32>(panel, x, out);
}

consteval Kernels make_table(const char* name) {
  return {name,     kLanes,   normalize, standardize, combine, times,      clamp,     rotate,
          quantize, narrow,   multiply,  add_product, finish,  project,    apply_gate, add_gated,
          dot,      attend,   score_entries, attend_entries, attend_patches, convolve, recur, checksum};
}

}  // namespace
}  // namespace ingot::cpu
