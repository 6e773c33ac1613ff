#pragma once

#include <memory>

#include "chorus/actors/support/caf_support.h"

namespace chorus {

struct Fleet;

/// A request that a cluster's worker passes on, with its own way to answer.
struct Relayed : InternalMessage {
  detail::ServiceRequests::Apply<std::variant> request;
  /// Shared only because messages must be copyable.
  std::shared_ptr<ReplyPtr> reply;
};

/// Spawns the service and the actors that it supervises. They all end when it does.
Endpoints SpawnService(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet);

}  // namespace chorus
