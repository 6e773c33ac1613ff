#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/options.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus {

class Collectives;
class Executor;

/// Which of a runtime's replicas a process has: `first`, `first + stride` and so on.
struct ReplicaShare {
  int CountOf(int replicas) const { return (replicas - first + stride - 1) / stride; }
  bool Has(int replica) const { return replica % stride == first; }
  int ReplicaAt(int index) const { return first + index * stride; }
  int IndexOf(int replica) const { return replica / stride; }

  int first = 0;
  int stride = 1;
};

/// What differs in a worker.
struct WorkerRole {
  ReplicaShare share;
  /// Adds the replicas of other processes to the platform's collectives.
  std::function<absl::StatusOr<std::shared_ptr<Collectives>>(
      const std::vector<std::shared_ptr<Executor>>&, std::shared_ptr<Collectives>)>
      extend_collectives;
};

/// Opens this process's devices, which may block, and spawns their actors, feeds and loader.
absl::StatusOr<Deployment> OpenDevices(caf::actor_system& system, const RuntimeOptions& options,
                                       const std::shared_ptr<ThreadGroup>& threads,
                                       const std::optional<WorkerRole>& worker = std::nullopt);

}  // namespace chorus
