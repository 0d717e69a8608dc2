#include "base/numbers.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace ingot {
namespace {

TEST(Numbers, EveryHalfSurvivesARoundTrip) {
  for (uint32_t i = 0; i < 0x10000; ++i) {
    const auto bits = static_cast<uint16_t>(i);
    const float half = f16_to_float(bits);
    const float brain = bf16_to_float(bits);
    ASSERT_TRUE(std::isnan(half) ? std::isnan(f16_to_float(float_to_f16(half))) : float_to_f16(half) == bits);
    ASSERT_TRUE(std::isnan(brain) || float_to_bf16(brain) == bits);
  }
}

TEST(Numbers, KnownHalves) {
  EXPECT_EQ(f16_to_float(0x3c00), 1.0F);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0xfbff), -65504.0F);
  EXPECT_EQ(float_to_f16(65520.0F), 0x7c00);
}

TEST(Numbers, TiesRoundToEven) {
  EXPECT_EQ(float_to_f16(1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(float_to_f16(1 + 0x3p-11F), 0x3c02);
  EXPECT_EQ(float_to_bf16(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(float_to_bf16(1 + 0x3p-8F), 0x3f82);
}

}  // namespace
}  // namespace ingot
