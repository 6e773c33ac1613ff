#pragma once

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/options.h"

namespace chorus {

/// Spawns the allocation tracker, which takes Submissions. It owns the handles, serializes their
/// registration and resolution, and turns requests into commands for the replicas' devices.
/// Handles are numbered from `first_handle`.
caf::actor SpawnTracker(caf::actor_system& system, const RuntimeOptions& options,
                        const std::vector<ReplicaActors>& replicas, uint64_t first_handle,
                        caf::actor_addr service);

}  // namespace chorus
