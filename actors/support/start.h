#pragma once

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/runtime.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus {

/// Reaches devices that are in workers. It is handed in, so that only the applications that use it
/// link the network's libraries.
class Cluster {
 public:
  virtual ~Cluster() = default;
  /// Blocks until every worker has opened its devices.
  virtual absl::StatusOr<Deployment> Connect(caf::actor_system& system,
                                             const RuntimeOptions& options,
                                             ThreadGroup& threads) = 0;
};

/// Runtime::Start, with every thread but the actor system's from `queues`.
absl::StatusOr<std::unique_ptr<Runtime>> StartWith(caf::actor_system& system,
                                                   RuntimeOptions options, TaskQueueFactory queues);

}  // namespace chorus
