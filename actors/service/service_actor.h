#pragma once

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/options.h"

namespace chorus {

/// A HandOver whose receiver is known by its id.
struct HandOverTo {
  using Reply = Done;
  std::vector<Handle> handles;
  std::vector<ProgramId> programs;
  std::vector<FeedId> feeds;
  ClientId to = kNoClient;
};

/// A request from a Client, which is no actor.
struct ServiceCall : InternalMessage {
  ClientId client = kNoClient;
  detail::ServiceRequests::With<HandOver, HandOverTo>::Apply<std::variant> request;
  ReplyPtr reply;
};

/// Spawns the service, its tracker and its pipeline actor. The service supervises those and
/// `deployment`: all end when it is dismissed, or when any of them fails.
Endpoints SpawnService(caf::actor_system& system, const RuntimeOptions& options,
                       Deployment deployment);

}  // namespace chorus
