#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>

#include "chorus/runtime/collective/fabric.h"
#include "chorus/runtime/device/executor.h"

namespace chorus {

/// Hears the first reason why NCCL cannot serve a group.
using FallbackObserver = std::function<void(const absl::Status& cause)>;

/// NCCL, as the fabric of an executor of the CUDA platform, or why it cannot be loaded. Blocks.
absl::StatusOr<std::unique_ptr<Fabric>> MakeNcclFabric(const Executor& executor,
                                                       FallbackObserver on_fallback);

}  // namespace chorus
