#pragma once

#include <string>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/protocol.h"

namespace chorus::cluster {

/// Opens the devices that `hello` asks for, which may block, and serves `link` with them until it
/// closes. Collectives listen at `host`. Gives the encoded Welcome.
absl::StatusOr<std::string> OpenSession(caf::actor_system& system, const WorkerOptions& options,
                                        const std::string& host, const Hello& hello,
                                        const Link& link);

}  // namespace chorus::cluster
