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

/// What this process can still use without being swapped or passing a limit.
struct FreeMemory {
  int64_t bytes = 0;
  const char* limit = nullptr;  // that leaves less than the machine has free, such as "ulimit -v"
  /// On macOS, `bytes` includes what other programs would give up by being compressed or swapped. This is the
  /// part that no program uses.
  std::optional<int64_t> idle_bytes;
};

/// Limits on address space count what is only reserved. So of those, room for the stacks and the malloc
/// arenas of threads that have yet to start is not free.
FreeMemory free_memory();
inline int64_t free_memory_bytes() {
  return free_memory().bytes;
}

/// glibc's malloc reserves an arena of 64 MiB for each thread, up to eight a core. Under `ulimit -v`, this
/// keeps them all to a sixteenth of the limit. Otherwise it does nothing. Call it before starting threads.
void fit_malloc_to_address_limit();

/// Returns what malloc holds unused to the system. glibc would keep it for each thread for good.
void give_back_memory();
/// `give_back_memory` cannot reach the free end of another thread's heap, which glibc lets grow to 64 MiB.
/// This keeps each to 8 MiB, in the whole process.
void keep_heap_ends_short();

/// The tightest limits of this process's control groups and their ancestors, version 1 or 2.
struct ControlGroupLimits {
  std::optional<int> cores;
  std::optional<int64_t> free_bytes;  // file cache counts as free
};

/// Reads `proc` and `sys` under `root`.
ControlGroupLimits control_group_limits(const std::filesystem::path& root = "/");

/// What may still be mapped, if the kernel does not overcommit. Reads `proc` under `root`.
std::optional<int64_t> uncommitted_bytes(const std::filesystem::path& root = "/");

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
