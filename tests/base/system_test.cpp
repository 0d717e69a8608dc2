#include "base/system.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

TEST(ControlGroups, Version2TakesTheTightestAncestor) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/pod/app\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "1000\n");
  root.write("sys/fs/cgroup/pod/memory.current", "700\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n");
  root.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/app/memory.max", "5000\n");
  const ControlGroupLimits limits = control_group_limits(root.path());
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.free_bytes, 600);
}

TEST(ControlGroups, Version1AsAContainerSeesIt) {
  const TempFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
  const ControlGroupLimits limits = control_group_limits(root.path());
  EXPECT_EQ(limits.cores, 1);
  EXPECT_EQ(limits.free_bytes, 150);
}

TEST(ControlGroups, NoLimits) {
  const TempFolder root;
  EXPECT_FALSE(control_group_limits(root.path()).cores);
  root.write("proc/self/cgroup", "1:cpu:/\n0::/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  const ControlGroupLimits limits = control_group_limits(root.path());
  EXPECT_FALSE(limits.cores);
  EXPECT_FALSE(limits.free_bytes);
}

TEST(System, LendsSomething) {
  EXPECT_GE(usable_cores(), 1);
  EXPECT_GT(free_memory_bytes(), 0);
}

TEST(LazyMemory, IsZeroedAndReservesWithoutCommitting) {
  constexpr int64_t kBytes = int64_t{64} << 30;
  const LazyMemory memory(kBytes);
  EXPECT_EQ(memory.data()[kBytes - 1], std::byte{0});
  memory.data()[kBytes / 2] = std::byte{7};
  EXPECT_EQ(memory.data()[kBytes / 2], std::byte{7});
  EXPECT_ERROR(LazyMemory(int64_t{1} << 62), ErrorCode::out_of_memory, "cannot reserve");
}

}  // namespace
}  // namespace ingot
