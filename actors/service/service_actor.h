#pragma once

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/options.h"

namespace chorus {

/// A request from a Client, which is no actor.
struct ServiceCall : InternalMessage {
  ClientId client = kNoClient;
  detail::ServiceRequests::Apply<std::variant> request;
  ReplyPtr reply;
};

/// Spawns the service and its tracker. The service supervises them and `deployment`: all end when
/// it is dismissed, or when any of them fails.
Endpoints SpawnService(caf::actor_system& system, const RuntimeOptions& options,
                       Deployment deployment);

}  // namespace chorus
