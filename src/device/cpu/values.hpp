#pragma once

#include <vector>

#include "device/cpu/context.hpp"

namespace ingot::cpu {

/// The buffers of a routine, which must outlive them.
class Values {
 public:
  Values(const Routine& routine, int rows, Arena& arena) : routine_(routine) {
    for (const int64_t floats : routine.buffer_floats) buffers_.push_back(arena.take<float>(rows * floats));
  }

  /// In a tower, `rows` counts patches.
  Rows of(Value value, int rows) const {
    const Placement& placement = routine_.placements[value];
    return {buffers_[placement.buffer], rows / placement.patches, placement.width};
  }

 private:
  const Routine& routine_;
  std::vector<float*> buffers_;
};

/// What one step reads and writes.
struct Operands {
  const Values& values;
  int rows;
  const std::vector<Value>& inputs;
  Rows out;
  Rows x = input(0);
  Rows other = input(1);

  /// Empty if the step has no such input.
  Rows input(size_t index) const { return index < inputs.size() ? values.of(inputs[index], rows) : Rows{}; }
};

}  // namespace ingot::cpu
