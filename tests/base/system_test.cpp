#include "base/system.hpp"

#include <gtest/gtest.h>

#include "base/gpu_presence.hpp"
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

TEST(ControlGroups, TheThrottlingLimitCountsToo) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  root.write("sys/fs/cgroup/memory.high", "800\n");
  root.write("sys/fs/cgroup/memory.current", "300\n");
  EXPECT_EQ(control_group_limits(root.path()).free_bytes, 500);
}

TEST(System, TheCommitLimitCountsOnlyWhereItIsEnforced) {
  const TempFolder root;
  root.write("proc/meminfo", "CommitLimit:  5 kB\nCommitted_AS:  3 kB\n");
  root.write("proc/sys/vm/overcommit_memory", "0\n");
  EXPECT_FALSE(uncommitted_bytes(root.path()));
  root.write("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(uncommitted_bytes(root.path()), 2048);
}

TEST(System, SeesAnNvidiaGpuThatHasNoDriver) {
  const TempFolder root;
  if (has_nvidia_gpu(root.path())) GTEST_SKIP() << "this machine has the driver";
  const auto plug_in = [&](const std::string& slot, const char* vendor, const char* kind) {
    root.write("sys/bus/pci/devices/" + slot + "/vendor", vendor);
    root.write("sys/bus/pci/devices/" + slot + "/class", kind);
  };
  plug_in("0000:00:02.0", "0x8086\n", "0x030000\n");
  plug_in("0000:01:00.1", "0x10de\n", "0x040300\n");
  EXPECT_FALSE(has_nvidia_gpu(root.path()));
  plug_in("0000:01:00.0", "0x10de\n", "0x030200\n");
  EXPECT_TRUE(has_nvidia_gpu(root.path()));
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
