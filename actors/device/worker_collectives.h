#pragma once

#include "chorus/actors/device/local_devices.h"
#include "chorus/runtime/collective/gloo/peers.h"

namespace chorus {

/// Sets `role` to use Gloo or NCCL for executions that span workers. Opening the devices then sets
/// `peers`, which must live until then. `warn` hears why NCCL is not used.
void ConnectPeers(WorkerRole& role, const PeerOptions& options,
                  const std::function<void(const std::string&)>& warn,
                  std::shared_ptr<Peers>& peers);

}  // namespace chorus
