#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/link.h"
#include "chorus/actors/cluster/protocol.h"

namespace chorus {
class Worker;
}

namespace chorus::cluster {

/// Opens the devices that `hello` asks for, which blocks, and serves `link` with an ordinary
/// runtime in `system`. When the link closes, that runtime is destroyed on `closer`.
/// Collectives listen on `host`, unless `options` names an interface. Its `on_warning` is set.
absl::Status OpenSession(caf::actor_system& system, const WorkerOptions& options,
                         const std::string& host, const Hello& hello, const Link& link,
                         std::shared_ptr<Worker> closer);

}  // namespace chorus::cluster
