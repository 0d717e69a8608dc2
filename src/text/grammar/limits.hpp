// What one request's schemas may cost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "base/fail.hpp"

namespace ingot::grammar {

constexpr size_t kMaxSchemaBytes = size_t{4} << 20;
constexpr int kMaxCombinationDepth = 64;  // of $ref, allOf, anyOf and oneOf around one value
constexpr int kMaxPatternDepth = 64;      // of groups
constexpr int kMaxAutomatonStates = 50'000;
constexpr int64_t kMaxSteps = 40'000'000;          // of compiling
constexpr int64_t kMaxMaskSteps = 10'000'000;      // of one token's mask
constexpr size_t kMaxPathBytes = size_t{8} << 20;  // for the ways in which a reply's open values may go on

/// Thrown by work that was cancelled, or has used up its allowance. It is no `Error`, so that nothing takes
/// it for a fault of the schema.
struct Interrupted {};

/// Meters time and memory together. A step is some tens of nanoseconds, and keeps a few bytes.
class Work {
 public:
  explicit Work(int64_t limit = kMaxSteps, std::string_view task = "compiling it")
      : limit_(limit), task_(task) {}

  void spend(size_t steps) {
    spent_ += static_cast<int64_t>(steps);
    allowance -= static_cast<int64_t>(steps);
    if (allowance < 0 || (cancel && cancel->cancelled())) throw Interrupted();
    if (spent_ <= limit_) return;
    fail(ErrorCode::invalid_argument, "too complex: {} passes the limit of {} steps", task_, limit_);
  }
  int64_t spent() const { return spent_; }
  void reset() { spent_ = 0; }

  int64_t allowance = std::numeric_limits<int64_t>::max();  // the steps left until it is interrupted
  std::optional<CancelToken> cancel;

 private:
  int64_t limit_;
  std::string_view task_;
  int64_t spent_ = 0;
};

}  // namespace ingot::grammar
