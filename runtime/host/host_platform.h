#pragma once

#include <memory>

#include "chorus/runtime/device/platform.h"

namespace chorus {

/// This machine's CPUs, as any number of devices. `threads` are divided among the replicas; 0
/// means the cores that the process may use, or OMP_NUM_THREADS if that is set.
std::unique_ptr<Platform> MakeHostPlatform(int threads = 0);

}  // namespace chorus
