#pragma once

#include <memory>

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

/// Collectives among replicas in one address space. Each works directly on its peers' buffers, so
/// nothing is copied twice and no scratch is needed.
std::shared_ptr<Collectives> MakeSharedMemoryCollectives();

}  // namespace chorus
