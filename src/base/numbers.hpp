// Number types and the integer helpers that host and device code share.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace ingot {

enum class FloatType : uint8_t { f32, f16, bf16 };

constexpr int size_of(FloatType type) {
  return type == FloatType::f32 ? 4 : 2;
}

const char* name_of(FloatType type);

template <class T, class U>
constexpr T ceil_div(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class U>
constexpr T round_up(T value, U multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// SplitMix64's finalizer: every bit of the result depends on every bit of `x`.
constexpr uint64_t mix_bits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

inline float bf16_to_float(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Rounds to nearest, ties to even.
inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffU} << 13;
  if (rest >= 0x0f800000) return std::bit_cast<float>(sign | rest | 0x7f800000);
  // The product moves the exponent's bias and normalizes subnormals.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F));
}

/// Rounds to nearest, ties to even.
uint16_t float_to_f16(float value);

/// 2^(exponent - 127).
constexpr float power_of_two(uint8_t exponent) {
  return std::bit_cast<float>(exponent == 0 ? 0x00400000 : uint32_t{exponent} << 23);
}

/// E2M1: a sign, and 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
constexpr float fp4_to_float(uint8_t code) {
  const int halves = (0xc8643210 >> (4 * (code & 7))) & 15;
  return static_cast<float>((code & 8) != 0 ? -halves : halves) / 2;
}

/// E4M3, with its NaN read as 480, as MLX reads it.
constexpr float fp8_to_float(uint8_t code) {
  const auto exponent = static_cast<uint8_t>((code >> 3) & 15);
  const auto eighths = static_cast<float>(exponent == 0 ? 2 * (code & 7) : 8 + (code & 7));
  return ((code & 0x80) != 0 ? -eighths : eighths) * power_of_two(exponent + 117);
}

/// Converts `count` values. The bytes need no alignment.
void to_floats(FloatType type, const std::byte* from, int64_t count, float* to);
void from_floats(FloatType type, const float* from, int64_t count, std::byte* to);

}  // namespace ingot
