#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/device/executor.h"

namespace chorus::cuda {

/// Collectives among the executors of one CreateExecutors call, or their clones. Every participant
/// must be one of them. Loads their kernels, so it may block.
absl::StatusOr<std::shared_ptr<Collectives>> MakeCudaCollectives(
    const std::vector<std::shared_ptr<Executor>>& executors);

}  // namespace chorus::cuda
