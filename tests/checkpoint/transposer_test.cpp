#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "checkpoint/views.hpp"

namespace ingot {
namespace {

TEST(Transposer, AMatrixOutlastsItsEvictionWhileAThreadReadsIt) {
  constexpr int kMatrices = 12;  // three times as many as are kept
  constexpr int kSide = 8;
  const WeightPtr source = computed("m", kMatrices * kSide, kSide, FloatType::f32, [] {
    std::vector<float> values(kMatrices * kSide * kSide);
    std::iota(values.begin(), values.end(), 0.0F);
    return values;
  });
  const WeightPtr view = Transposer().transposed(source, kMatrices);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < 50; ++round) {
        const std::vector<float> values = read_floats(*view);
        for (int i = 0; i < std::ssize(values); ++i)
          ASSERT_EQ(values[i], i / (kSide * kSide) * kSide * kSide + i % kSide * kSide + i / kSide % kSide);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace ingot
