#pragma once

#include <memory>

#include "chorus/runtime/device/platform.h"
#include "chorus/runtime/device/task_queue.h"

namespace chorus {

/// The platform of CUDA devices. It opens the driver on first use; without a driver, a device or
/// a build with the toolkit, Devices() says which is missing.
///
/// Each GPU that it opens takes two of `queues`, for its poller and its deferred deleter.
std::unique_ptr<Platform> MakeCudaPlatform(const TaskQueueFactory& queues = MakeThreadQueue);

}  // namespace chorus
