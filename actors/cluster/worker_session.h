#pragma once

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/link.h"

namespace chorus::cluster {

/// Opens the devices that `hello` asks for, which may block. Then welcomes the application, and
/// serves `call` with them until it ends. Collectives that may go in clear listen at `host`.
absl::Status OpenSession(caf::actor_system& system, TaskQueueFactory queues,
                         const WorkerOptions& options, const std::string& host, const Hello& hello,
                         std::shared_ptr<Call> call);

}  // namespace chorus::cluster
