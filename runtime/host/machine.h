#pragma once

// What this process may use of its machine, within its affinity mask, its control groups and its
// resource limits.

#include <cstdint>
#include <optional>
#include <string>

namespace chorus {

/// OMP_NUM_THREADS overrides it.
int UsableCores();
int64_t UsableMemoryBytes();
/// How much more the process may map, if RLIMIT_AS or RLIMIT_DATA limits that.
std::optional<int64_t> SpareAddressSpace();
std::string ProcessorName();

}  // namespace chorus
