#pragma once

#include <memory>

#include "chorus/actors/feeds/feed.h"
#include "chorus/messages/local.h"
#include "chorus/runtime/device/tracer.h"

namespace chorus {

// What a feed actor takes besides its clients' messages, Attach and ClientEnded.

/// A request from a sender that is no actor in this process.
struct FeedCall : InternalMessage {
  ClientId client = kNoClient;
  FeedRequest request;
  ReplyPtr reply;
};

/// Stops waiting requests.
struct StopWaiting : InternalMessage {
  Selector selector;
  absl::Status cause;
};

/// The service has been asked for a run on this feed.
struct RunRequested : InternalMessage {
  RequestId run = 0;
  ClientId owner = kNoClient;
  /// Set if the owner is an actor.
  detail::Local<caf::actor_addr> address;
};

struct DrainFeed : InternalMessage {};
/// No run is left: the actor ends once its present readers have had what is queued.
struct RetireFeed : InternalMessage {};

/// From a feed to its service. Answered once the replica's device has heard of every run and every
/// stop that the service had heard of.
struct CatchUp : InternalMessage {
  int replica = 0;
  ReplyPtr reply;
};

enum class FeedKind : uint8_t { kInfeed, kOutfeed };

struct FeedConfig {
  FeedKind kind = FeedKind::kInfeed;
  int replica = 0;
  /// May be null.
  std::shared_ptr<Tracer> tracer;
};

/// Spawns the actor around `feed`, which adds deadlines and watches clients.
caf::actor SpawnFeed(caf::actor_system& system, FeedConfig config, std::shared_ptr<Feed> feed);

}  // namespace chorus
