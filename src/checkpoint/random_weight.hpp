#pragma once

#include "checkpoint/weight.hpp"

namespace ingot {

struct RandomValues {
  float mean = 0;
  float spread = 0.02F;      // standard deviation
  bool placeholder = false;  // see Weight::placeholder_spread; only for a mean of zero
};

/// A weight whose values follow from its name alone, made as they are read.
WeightPtr random_weight(std::string name, int rows, int columns, WeightFormat format, RandomValues values);

}  // namespace ingot
