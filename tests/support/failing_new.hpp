// Makes allocations fail. A test program that uses this links to `failing_new`.
#pragma once

#include <cstdint>

namespace ingot {

/// While it lives, `operator new` succeeds `allowed` more times, on whatever threads, and then throws
/// `std::bad_alloc`: once, or every time if `lasting`. Only one may live at a time.
class FailingNew {
 public:
  FailingNew(int64_t allowed, bool lasting);
  ~FailingNew();
  FailingNew(const FailingNew&) = delete;
  FailingNew& operator=(const FailingNew&) = delete;

  /// Whether an allocation has failed since the last of these was made.
  static bool failed();
};

}  // namespace ingot
