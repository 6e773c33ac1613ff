#pragma once

#include <functional>
#include <string>

#include "chorus/actors/device/local_devices.h"
#include "chorus/runtime/collective/gloo/notice.h"

namespace chorus {

/// How a worker's devices reach those of other workers.
struct PeerOptions {
  /// Where to listen: on `interface`, or if that is empty on the address of `host`.
  std::string host;
  std::string interface;
  int replicas = 0;
  /// Carries a notice to its receiver's worker. Called on any thread.
  std::function<void(PeerNotice)> notify;
  std::function<void(const std::string&)> warn;
};

/// Takes a notice for a replica of this worker. An error is why its launch must be stopped.
using NoticeReceiver = std::function<absl::Status(PeerNotice)>;

/// Sets `role` to use Gloo or NCCL for executions that span workers. Opening the devices then sets
/// `receiver`, which must live until then.
void ConnectPeers(WorkerRole& role, PeerOptions options, NoticeReceiver& receiver);

}  // namespace chorus
