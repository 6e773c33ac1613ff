#pragma once

#include <memory>

#include "chorus/messages/protocol.h"

namespace chorus {

struct Fleet;

/// Spawns the service and the actors that it supervises. They all end when it does.
Endpoints SpawnService(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet);

}  // namespace chorus
