#include "chorus/runtime/host/machine.h"

#include <filesystem>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/host/control_group.h"
#include "tests/support/limits.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

ControlGroupLimits LimitsWith(const Files& files) {
  const TemporaryFolder root;
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    RequireOk(WriteFile(root / path, {text, "\n"}));
  }
  return ReadControlGroupLimits(root.path());
}

TEST_CASE("the tightest limits of a v2 control group and its ancestors apply") {
  const ControlGroupLimits limits =
      LimitsWith({{"proc/self/cgroup", "0::/jobs/a:1/step"},
                  {"proc/self/mountinfo",
                   "22 1 8:1 / / rw - ext4 /dev/sda rw\n"
                   "30 22 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw"},
                  {"my groups/jobs/memory.max", "4096"},
                  {"my groups/jobs/cpu.max", "800000 100000"},
                  {"my groups/jobs/a:1/memory.max", "8192"},
                  {"my groups/jobs/a:1/cpu.max", "250000 100000"},
                  {"my groups/jobs/a:1/step/memory.max", "max"},
                  {"my groups/jobs/a:1/step/cpu.max", "max 100000"},
                  {"my groups/jobs/other/memory.max", "1"}});
  CHECK(limits.memory_bytes == 4096);
  CHECK(limits.cores == 3);
}

TEST_CASE("v1 limits are found where a container mounts only its own groups") {
  const ControlGroupLimits limits =
      LimitsWith({{"proc/self/cgroup", "5:cpuset:/\n4:memory:/box/in\n3:cpu,cpuacct:/box/in\n0::/"},
                  {"proc/self/mountinfo",
                   "31 22 0:27 /box /memory rw - cgroup cgroup rw,memory\n"
                   "32 22 0:27 /bo /other rw - cgroup cgroup rw,memory\n"
                   "33 22 0:28 /box /cpu rw - cgroup cgroup rw,cpu,cpuacct"},
                  {"memory/memory.limit_in_bytes", "9223372036854771712"},
                  {"memory/in/memory.limit_in_bytes", "4096"},
                  {"other/memory.limit_in_bytes", "1"},
                  {"cpu/cpu.cfs_quota_us", "200000"},
                  {"cpu/cpu.cfs_period_us", "100000"},
                  {"cpu/in/cpu.cfs_quota_us", "-1"},
                  {"cpu/in/cpu.cfs_period_us", "100000"}});
  CHECK(limits.memory_bytes == 4096);
  CHECK(limits.cores == 2);
}

TEST_CASE("without control groups there is no limit") {
  CHECK(LimitsWith({}).memory_bytes == INT64_MAX);
  CHECK(LimitsWith({{"proc/self/cgroup", "nonsense"}}).cores == INT64_MAX);
}

TEST_CASE("usable memory is within the address space that is left") {
  if (!kCanLimitAddressSpace) return;
  const ScopedAddressSpace limit(64 << 20);
  CHECK(UsableMemoryBytes() < 66 << 20);
  CHECK(UsableMemoryBytes() > 32 << 20);
}

}  // namespace
}  // namespace chorus::testing
