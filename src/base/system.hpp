// What the operating system lends this process: cores and memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

namespace ingot {

/// Physical cores within the affinity mask and the CPU quota; performance cores on Apple silicon.
int usable_cores();

/// What can still be used without swapping or passing a control group's limit.
int64_t free_memory_bytes();

/// The tightest limits of this process's control groups and their ancestors, version 1 or 2.
struct ControlGroupLimits {
  std::optional<int> cores;
  std::optional<int64_t> free_bytes;  // file cache counts as free
};

/// Reads `proc` and `sys` under `root`.
ControlGroupLimits control_group_limits(const std::filesystem::path& root = "/");

/// Zeroed, page-aligned memory that costs nothing until it is written. Where the system has huge pages, which
/// stream faster, it is committed 2 MiB at a time.
class LazyMemory {
 public:
  /// Throws `ErrorCode::out_of_memory` if the addresses cannot be reserved.
  explicit LazyMemory(int64_t bytes);

  std::byte* data() const { return data_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* mapping) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  std::byte* data_ = nullptr;
};

}  // namespace ingot
