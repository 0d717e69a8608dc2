#include "checkpoint/formats/fp8_fit.hpp"

#include <algorithm>
#include <bit>

#include "checkpoint/weight.hpp"

namespace ingot {
namespace {

constexpr uint32_t kSizeBits = 0x7fffffff;
constexpr uint32_t kHuge = std::bit_cast<uint32_t>(0x1p30F);

/// The nearest code, or of two the even one. The value is at most 448 in size.
std::byte fp8_code(float value) {
  constexpr float kSubnormalSteps = 0x1p14F;  // a sum with this is rounded to 2^-9
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & kSizeBits;
  const uint32_t normal = ((size + 0x7ffff + (size >> 20 & 1)) >> 20) - 8 * (127 - 7);
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + kSubnormalSteps) & 15;
  return static_cast<std::byte>((bits >> 24 & 0x80) |
                                (size < std::bit_cast<uint32_t>(0x1p-6F) ? subnormal : normal));
}

}  // namespace

// Floats are as exact at any scale, so a power of two loses nothing: the least that leaves no code above 448.
bool fit_fp8(std::span<const float> values, int columns, std::byte* codes, std::byte* scales) {
  for (; !values.empty(); values = values.subspan(columns)) {
    const std::span<const float> row = values.first(columns);
    uint32_t largest = 0;  // NaN is above all
    for (const float value : row) largest = std::max(largest, std::bit_cast<uint32_t>(value) & kSizeBits);
    if (largest >= kHuge) return false;
    const int exponent = std::max(static_cast<int>((largest + 0x1fffff) >> 23) - 8, 32);  // 448 is 1.75 * 2^8
    const float inverse = power_of_two(254 - exponent);
    codes =
        std::transform(row.begin(), row.end(), codes, [&](float value) { return fp8_code(value * inverse); });
    scales = std::fill_n(scales, columns / kFp8.group, static_cast<std::byte>(exponent));
  }
  return true;
}

}  // namespace ingot
