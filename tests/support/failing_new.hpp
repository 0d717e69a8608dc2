// Makes allocations fail. A test program that uses this links to `failing_new`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot {

/// While it lives, `operator new` succeeds `allowed` more times, on whatever threads, and then throws
/// `std::bad_alloc`: once, or every time if `lasting`. Only one may live at a time.
class FailingNew {
 public:
  /// Allocations that neither count nor fail.
  struct Spared {
    bool this_thread;
    bool other_threads;
    size_t below_bytes;
  };

  FailingNew(int64_t allowed, bool lasting, Spared spared = {});
  ~FailingNew();
  FailingNew(const FailingNew&) = delete;
  FailingNew& operator=(const FailingNew&) = delete;

  /// Whether an allocation has failed since the last of these was made.
  static bool failed();
  /// How many have been tried since then.
  static int64_t calls();
};

}  // namespace ingot
