#include "chorus/runtime/host/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/host/control_group.h"

namespace chorus {
namespace {

// They are read once, since finding them would slow every start and every compilation.
const ControlGroupLimits& GroupLimits() {
  static const ControlGroupLimits limits = ReadControlGroupLimits();
  return limits;
}

}  // namespace

int UsableCores() {
  if (const char* chosen = std::getenv("OMP_NUM_THREADS");
      chosen != nullptr && std::atoi(chosen) > 0) {
    return std::atoi(chosen);
  }
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  cores = std::min(cores, GroupLimits().cores);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t UsableMemoryBytes() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min({installed, GroupLimits().memory_bytes, SpareAddressSpace().value_or(installed)});
}

std::optional<int64_t> SpareAddressSpace() {
  std::optional<int64_t> spare;
  // Each limit, and the field of statm that counts its pages.
  for (const auto& [resource, field] : {std::pair(RLIMIT_AS, 0), std::pair(RLIMIT_DATA, 5)}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    std::istringstream statm(ReadFile("/proc/self/statm").value_or(""));
    std::array<int64_t, 6> pages = {};
    for (int64_t& count : pages) statm >> count;
    const int64_t left =
        static_cast<int64_t>(limit.rlim_cur) - pages[field] * sysconf(_SC_PAGESIZE);
    spare = std::clamp<int64_t>(left, 0, spare.value_or(INT64_MAX));
  }
  return spare;
}

std::string ProcessorName() {
  const std::string info = ReadFile("/proc/cpuinfo").value_or("");
  const size_t colon = info.find(": ", info.find("model name"));
  if (colon == std::string::npos) return "CPU";
  return info.substr(colon + 2, info.find('\n', colon) - colon - 2);
}

}  // namespace chorus
