#pragma once

// What this process may use of its machine, within its affinity mask and control group.

#include <cstdint>
#include <string>

namespace chorus {

/// OMP_NUM_THREADS overrides it.
int UsableCores();
int64_t UsableMemoryBytes();
std::string ProcessorName();

}  // namespace chorus
