#pragma once

#include <cmath>
#include <vector>

#include "checkpoint/weight.hpp"

namespace ingot {

/// The length of the difference between a weight's row and `expected`, as a part of the latter's.
inline double row_error(const Weight& weight, int row, const std::vector<double>& expected) {
  std::vector<float> got(weight.columns());
  read_floats(weight, row, 1, got.data());
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error = std::hypot(error, got.at(i) - expected[i]);
    length = std::hypot(length, expected[i]);
  }
  return error / length;
}

}  // namespace ingot
