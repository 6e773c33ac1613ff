#pragma once

#include "chorus/actors/options.h"
#include "chorus/actors/pipelines/stage.h"

namespace chorus {

/// An OpenFeed that the service has numbered.
struct NewFeed {
  FeedId id;
  OpenFeed options;
};

/// From the service, which has checked that the feeds that it names are live. With a StageRequest
/// it then sends the tracker a StageStart, whose reply is TrackerLink::ReplyTo().
struct ToPipelines : InternalMessage {
  PendingRequest pending;
  std::variant<WriteFeed, ReadFeed, NewFeed, CloseFeed, ReleaseFeed, StageRequest, Survey, Reassign,
               Stop, ClientEnded, Drain>
      content;
};

/// After a Drain: no stage is left, and the feeds' readers have had their items.
struct PipelinesIdle : InternalMessage {};

/// Spawns the actor that owns the opened feeds and the stages between them. It holds items as
/// handles, and asks the tracker for every copy and every step.
caf::actor SpawnPipelines(caf::actor_system& system, const RuntimeOptions& options,
                          caf::actor_addr service, caf::actor_addr tracker);

}  // namespace chorus
