// The comparisons of harness.hpp.
#include <cmath>
#include <cstring>

#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {

double relative_error(const std::vector<float>& got, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  const float* actual = got.data();
  for (const double value : expected) {
    const double difference = *actual++ - value;
    error += difference * difference;
    size += value * value;
  }
  return std::sqrt(error / size);
}

void expect_same_bits(const Logits& got, const Logits& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t row = 0; row < got.size(); ++row) {
    ASSERT_EQ(std::memcmp(got[row].data(), expected[row].data(), 4 * got[row].size()), 0) << "in row " << row;
  }
}

void expect_close(const Logits& got, const Logits& expected, double tolerance) {
  ASSERT_EQ(got.size(), expected.size());
  ASSERT_FALSE(got.empty());
  for (size_t row = 0; row < got.size(); ++row) {
    ASSERT_EQ(got[row].size(), expected[row].size());
    ASSERT_LE(relative_error(got[row], expected[row]), tolerance)
        << "in readout " << row << " of " << got.size();
  }
}

void expect_matches(const Device& device, const Plan& plan, const Steps& steps, double tolerance,
                    const DriverOptions& options) {
  expect_close(Driver(device, plan, options).run(steps),
               Driver(*make_interpreter(), plan, options).run(steps), tolerance);
}

}  // namespace ingot::test
