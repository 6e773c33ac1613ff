#pragma once

#include <memory>

#include "chorus/actors/cluster/dialer.h"
#include "chorus/actors/cluster/protocol.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus::cluster {

/// Spawns stand-ins for the devices, feeds and loaders of the workers that have been dialed. They
/// take the messages that the real ones do, and forward them. When a worker is lost they fail its
/// commands, dial it again, and reload its programs.
absl::StatusOr<Deployment> SpawnRemoteDevices(caf::actor_system& system, int replicas,
                                              const std::shared_ptr<Dialer>& dialer,
                                              const std::vector<Network::Accepted>& workers,
                                              ThreadGroup& threads);

}  // namespace chorus::cluster
