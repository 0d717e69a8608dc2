#include "base/system.hpp"

#include <sys/mman.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#else
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#endif

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHugePageBytes = size_t{2} << 20;

/// The number at `index` among those that open a file. There is none in "max" or in a missing file.
std::optional<int64_t> number_in(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t number = 0;
  for (int i = 0; i <= index; ++i) file >> number;
  return file ? std::optional(number) : std::nullopt;
}

/// The number that follows the word `key`.
std::optional<int64_t> field_in(const fs::path& path, const std::string& key) {
  std::ifstream file(path);
  int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) return number;
  }
  return std::nullopt;
}

template <class T>
void tighten(std::optional<T>& limit, int64_t value) {
  if (!limit || value < *limit) limit = static_cast<T>(value);
}

void apply_group(const fs::path& group, bool version2, ControlGroupLimits& limits) {
  const auto quota = number_in(group / (version2 ? "cpu.max" : "cpu.cfs_quota_us"));
  const auto period = version2 ? number_in(group / "cpu.max", 1) : number_in(group / "cpu.cfs_period_us");
  if (quota && period && *quota > 0 && *period > 0) tighten(limits.cores, ceil_div(*quota, *period));

  auto limit = number_in(group / (version2 ? "memory.max" : "memory.limit_in_bytes"));
  // Past this one, a group with no swap is slowed almost to a halt.
  if (const auto high = number_in(group / "memory.high")) tighten(limit, *high);
  if (!limit) return;
  int64_t used = number_in(group / (version2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (const std::string cache : {"active_file", "inactive_file"}) {
    used -= field_in(group / "memory.stat", version2 ? cache : "total_" + cache).value_or(0);
  }
  tighten(limits.free_bytes, *limit - std::clamp<int64_t>(used, 0, *limit));
}

int hardware_threads() {
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

ControlGroupLimits control_group_limits(const fs::path& root) {
  ControlGroupLimits limits;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    // A container often sees its own group at the top, and nothing at the path that is named.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    apply_group(group, controllers.empty(), limits);
    for (const fs::path& name : fs::path(path).relative_path()) {
      apply_group(group /= name, controllers.empty(), limits);
    }
  }
  return limits;
}

std::optional<int64_t> uncommitted_bytes(const fs::path& root) {
  constexpr int kNeverOvercommit = 2;
  if (number_in(root / "proc/sys/vm/overcommit_memory") != kNeverOvercommit) return std::nullopt;
  const auto limit = field_in(root / "proc/meminfo", "CommitLimit:");
  if (!limit) return std::nullopt;
  return (*limit - field_in(root / "proc/meminfo", "Committed_AS:").value_or(0)) * 1024;
}

#ifdef __APPLE__

int usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof(cores);
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return cores;
  }
  return hardware_threads();
}

FreeMemory free_memory() {
  const int64_t page_bytes = sysconf(_SC_PAGESIZE);
  const auto bytes_of = [&](int64_t pages) { return std::max<int64_t>(pages, 0) * page_bytes; };
  vm_statistics64_data_t vm{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  // If this fails, all memory counts as free.
  host_statistics64(mach_host_self(), HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&vm), &count);
  const int64_t pageable = sysconf(_SC_PHYS_PAGES) - int64_t{vm.wire_count} - vm.compressor_page_count;
  const int64_t of_programs = int64_t{vm.internal_page_count} - vm.purgeable_count;
  return {.bytes = bytes_of(pageable), .idle_bytes = bytes_of(pageable - of_programs)};
}

void fit_malloc_to_address_limit() {}

#else

namespace {

/// A model's worker and the loader of its tokenizer, and a server's threads for requests and its log.
constexpr int64_t kLaterThreads = 16;
constexpr int64_t kArenaBytes = int64_t{64} << 20;
constexpr int64_t kArenasPerCore = 8;  // glibc's own bound
constexpr int64_t kArenaDivisor = 16;  // arenas get one part in this many of the address space

std::optional<int64_t> soft_limit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > static_cast<rlim_t>(INT64_MAX))
    return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

/// The size of a new thread's stack, which follows `ulimit -s`.
int64_t stack_bytes() {
  pthread_attr_t defaults;
  size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return static_cast<int64_t>(bytes);
}

/// The main thread's counts as one, though it reserves nothing.
int64_t most_arenas(int64_t address_bytes) {
  return std::clamp<int64_t>(address_bytes / kArenaDivisor / kArenaBytes, 1,
                             kArenasPerCore * hardware_threads());
}

}  // namespace

int usable_cores() {
  int cores = hardware_threads();
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    std::set<int64_t> first_siblings;  // the threads of a core share its arithmetic units
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      const auto siblings = fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
      first_siblings.insert(number_in(siblings).value_or(cpu));
    }
    cores = static_cast<int>(first_siblings.size());
  }
  return std::min(cores, control_group_limits().cores.value_or(cores));
}

FreeMemory free_memory() {
  const auto kibibytes = field_in("/proc/meminfo", "MemAvailable:");
  FreeMemory free{kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  const auto keep_within = [&](int64_t bytes, const char* limit) {
    if (bytes < free.bytes) free = {std::max<int64_t>(bytes, 0), limit};
  };
  const auto mapped = [](const char* field) {
    return field_in("/proc/self/status", field).value_or(0) * 1024;
  };
  // A command starts few of those threads, so their stacks alone must not use up a tight limit.
  const auto less_stacks = [](int64_t bytes) {
    return bytes - std::min(kLaterThreads * stack_bytes(), bytes / 4);
  };
  if (const auto bytes = control_group_limits().free_bytes) keep_within(*bytes, "the control group's limit");
  if (const auto bytes = uncommitted_bytes()) keep_within(less_stacks(*bytes), "vm.overcommit_memory=2");
  if (const auto limit = soft_limit(RLIMIT_DATA))
    keep_within(less_stacks(*limit - mapped("VmData:")), "ulimit -d");
  if (const auto limit = soft_limit(RLIMIT_AS)) {
    const int64_t arenas = (most_arenas(*limit) - 1) * kArenaBytes;
    keep_within(less_stacks(*limit - mapped("VmSize:") - arenas), "ulimit -v");
  }
  return free;
}

void fit_malloc_to_address_limit() {
#ifdef __GLIBC__
  if (const auto limit = soft_limit(RLIMIT_AS)) mallopt(M_ARENA_MAX, static_cast<int>(most_arenas(*limit)));
#endif
}

#endif

void give_back_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void keep_heap_ends_short() {
#ifdef __GLIBC__
  // In glibc's own proportion. Setting either stops it from adjusting both.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
}

LazyMemory::LazyMemory(int64_t bytes) {
  if (bytes == 0) return;
  const size_t reserved = bytes + kHugePageBytes - 1;
  void* mapping =
      mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    fail(ErrorCode::out_of_memory, "cannot reserve {} of memory", format_bytes(bytes));
  mapping_ = {mapping, Unmap{reserved}};
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  data_ = static_cast<std::byte*>(mapping) + (round_up(address, kHugePageBytes) - address);
#ifdef MADV_HUGEPAGE
  madvise(data_, bytes, MADV_HUGEPAGE);  // Only a hint.
#endif
}

void LazyMemory::Unmap::operator()(void* mapping) const {
  munmap(mapping, bytes);
}

}  // namespace ingot
