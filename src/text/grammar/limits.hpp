// What compiling one request's schemas may cost.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fail.hpp"

namespace ingot::grammar {

constexpr size_t kMaxSchemaBytes = size_t{4} << 20;
constexpr int kMaxCombinationDepth = 64;  // of $ref, allOf, anyOf and oneOf around one value
constexpr int kMaxPatternDepth = 64;      // of groups
constexpr int kMaxAutomatonStates = 50'000;
constexpr int64_t kMaxSteps = 40'000'000;

/// Meters time and memory together. A step is some tens of nanoseconds, and keeps a few bytes.
class Work {
 public:
  void spend(size_t steps) {
    if ((spent_ += static_cast<int64_t>(steps)) <= kMaxSteps) return;
    fail(ErrorCode::invalid_argument, "too complex: compiling it passes the limit of {} steps", kMaxSteps);
  }

 private:
  int64_t spent_ = 0;
};

}  // namespace ingot::grammar
