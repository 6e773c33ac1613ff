#pragma once

#include "chorus/actors/cluster/network.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus::cluster {

struct RemoteWorker {
  std::string address;
  Hello hello;
  std::shared_ptr<Call> call;
  Welcome welcome;
};

/// Spawns stand-ins for the devices, feeds and loaders of workers that have sent their welcome.
/// They take the messages that the real ones do, and forward them. While a worker is silent they
/// answer what has been stopped. When it is lost they fail its commands, dial it again, and reload
/// its programs.
Deployment SpawnRemoteDevices(caf::actor_system& system, const std::vector<RemoteWorker>& workers,
                              const Dialer& dialer, ThreadGroup& threads);

}  // namespace chorus::cluster
