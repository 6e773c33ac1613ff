#include "chorus/runtime/host/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "chorus/runtime/core/file.h"

namespace chorus {

int UsableCores() {
  if (const char* chosen = std::getenv("OMP_NUM_THREADS");
      chosen != nullptr && std::atoi(chosen) > 0) {
    return std::atoi(chosen);
  }
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  // "QUOTA PERIOD", where an unlimited quota is "max".
  const std::string bandwidth = ReadFile("/sys/fs/cgroup/cpu.max").value_or("");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(bandwidth.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t UsableMemoryBytes() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const int64_t limit = std::atoll(ReadFile("/sys/fs/cgroup/memory.max").value_or("").c_str());
  return limit > 0 ? std::min(limit, installed) : installed;
}

std::string ProcessorName() {
  const std::string info = ReadFile("/proc/cpuinfo").value_or("");
  const size_t colon = info.find(": ", info.find("model name"));
  if (colon == std::string::npos) return "CPU";
  return info.substr(colon + 2, info.find('\n', colon) - colon - 2);
}

}  // namespace chorus
