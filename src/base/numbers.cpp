#include "base/numbers.hpp"

#include <cstring>

namespace ingot {
namespace {

template <float (*Widen)(uint16_t)>
void widen_all(const std::byte* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, from + 2 * i, 2);
    to[i] = Widen(bits);
  }
}

template <uint16_t (*Narrow)(float)>
void narrow_all(const float* from, int64_t count, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t bits = Narrow(from[i]);
    std::memcpy(to + 2 * i, &bits, 2);
  }
}

}  // namespace

const char* name_of(FloatType type) {
  if (type == FloatType::f32) return "f32";
  return type == FloatType::f16 ? "f16" : "bf16";
}

uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const auto magnitude = static_cast<int32_t>(bits & 0x7fffffff);
  // Masks choose among the three results, so that a loop over this is vectorized.
  const auto choose = [](bool first, int32_t a, int32_t b) { return b ^ ((a ^ b) & -int32_t{first}); };
  const int32_t large = 0x7c00 | int32_t{magnitude > 0x7f800000} << 9;
  // Floats in [0.5, 1) are 2^-24 apart, as f16 subnormals are, so the sum does the rounding.
  const int32_t small = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const int32_t normal = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  return static_cast<uint16_t>(
      sign | choose(magnitude >= 0x47800000, large, choose(magnitude < 0x38800000, small, normal)));
}

void to_floats(FloatType type, const std::byte* from, int64_t count, float* to) {
  if (type == FloatType::bf16) {
    widen_all<bf16_to_float>(from, count, to);
  } else if (type == FloatType::f16) {
    widen_all<f16_to_float>(from, count, to);
  } else {
    std::memcpy(to, from, count * sizeof(float));
  }
}

void from_floats(FloatType type, const float* from, int64_t count, std::byte* to) {
  if (type == FloatType::bf16) {
    narrow_all<float_to_bf16>(from, count, to);
  } else if (type == FloatType::f16) {
    narrow_all<float_to_f16>(from, count, to);
  } else {
    std::memcpy(to, from, count * sizeof(float));
  }
}

}  // namespace ingot
