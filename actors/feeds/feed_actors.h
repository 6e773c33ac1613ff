#pragma once

#include "chorus/actors/support/caf_support.h"

namespace chorus {

struct Fleet;
class Infeed;
class Outfeed;

// From the service to a feed actor.

/// A Cancel, and who sent it.
struct CancelWaiting : InternalMessage {
  Cancel cancel;
  ClientId sender = kNoClient;
};
/// A Shutdown has begun.
struct DrainFeed : InternalMessage {};
/// No program is left: the actor ends once its present readers have had what is queued.
struct RetireFeed : InternalMessage {};
/// The device has been lost.
struct ResetFeed : InternalMessage {
  absl::Status cause;
};

/// Runs on the feed's actor, for a cluster's worker, whose clients are not actors in this process.
struct VisitFeed : InternalMessage {
  std::function<void(std::variant<Infeed*, Outfeed*>)> visit;
};

InfeedActor SpawnInfeed(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet,
                        int replica);
OutfeedActor SpawnOutfeed(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet,
                          int replica);

}  // namespace chorus
