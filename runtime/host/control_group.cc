#include "chorus/runtime/host/control_group.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "chorus/runtime/core/file.h"

namespace chorus {
namespace {

using Words = std::vector<std::string>;

Words Lines(const std::string& path) {
  return absl::StrSplit(ReadFile(path).value_or(""), '\n', absl::SkipEmpty());
}

bool Lists(const std::string& list, const std::string& name) {
  return ("," + list + ",").find("," + name + ",") != std::string::npos;
}

// The positive numbers that a file starts with. "max" and -1 both mean that there is no limit.
std::vector<int64_t> Numbers(const std::string& path) {
  std::istringstream text(ReadFile(path).value_or(""));
  std::vector<int64_t> numbers;
  for (int64_t number = 0; text >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

// The kernel writes a space in a mount's path as \040.
std::string MountPath(const std::string& field) {
  std::string path;
  if (!absl::CUnescape(field, &path)) path = field;
  return path == "/" ? "" : path;
}

// The folders of `group` and of its ancestors, wherever its hierarchy is mounted. The v2 hierarchy
// has no `controllers`.
Words FoldersOf(const std::string& group, const std::string& controllers, const Words& mounts) {
  Words folders;
  for (const std::string& mount : mounts) {
    // "ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS"
    const Words fields = absl::StrSplit(mount, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controllers.empty() ? type != "cgroup2"
                            : type != "cgroup" || !Lists(fields.back(), controllers)) {
      continue;
    }
    // A container's mount shows only the groups from `top` down.
    const std::string top = MountPath(fields[3]);
    if (!(group + "/").starts_with(top + "/")) continue;
    const Words names = absl::StrSplit(group.substr(top.size()), '/', absl::SkipEmpty());
    if (std::ranges::count(names, "..") > 0) continue;
    folders.push_back(MountPath(fields[4]));
    for (const std::string& name : names) folders.push_back(folders.back() + "/" + name);
  }
  return folders;
}

void Tighten(const std::string& folder, bool v2, ControlGroupLimits& limits) {
  for (const int64_t bytes : Numbers(folder + (v2 ? "/memory.max" : "/memory.limit_in_bytes")))
    limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  // A quota, and then its period.
  std::vector<int64_t> time = Numbers(folder + (v2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  if (!v2 && !time.empty()) {
    for (const int64_t period : Numbers(folder + "/cpu.cfs_period_us")) time.push_back(period);
  }
  if (time.size() == 2) limits.cores = std::min(limits.cores, (time[0] - 1) / time[1] + 1);
}

}  // namespace

ControlGroupLimits ReadControlGroupLimits(const std::string& root) {
  const Words mounts = Lines(root + "/proc/self/mountinfo");
  ControlGroupLimits limits;
  for (const std::string& line : Lines(root + "/proc/self/cgroup")) {
    // "ID:CONTROLLERS:GROUP"
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::string& controllers = fields[1];
    const bool v2 = controllers.empty();
    if (!v2 && !Lists(controllers, "memory") && !Lists(controllers, "cpu")) continue;
    for (const std::string& folder : FoldersOf(fields[2], controllers, mounts))
      Tighten(root + folder, v2, limits);
  }
  return limits;
}

}  // namespace chorus
