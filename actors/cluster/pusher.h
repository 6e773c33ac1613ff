#pragma once

#include <memory>

#include "chorus/actors/cluster/protocol.h"
#include "chorus/actors/feeds/outfeed.h"
#include "chorus/messages/protocol.h"

namespace chorus::cluster {

/// Sends one outfeed's items to its subscriber on the service's side. Used on that feed's actor.
///
/// A message costs as much as a small step does. So while the program has infeed items to go on
/// with, and therefore is not waiting for the subscriber, its output is gathered for a moment.
class Pusher : public std::enable_shared_from_this<Pusher> {
 public:
  Pusher(Link link, const Replica& replica, const OutfeedActor& outfeed);

  Outfeed::Subscriber Subscriber(uint64_t id, ClientId client, int64_t credits);
  /// Call it before anything else is sent about the feed.
  void Flush();

 private:
  void Push(uint64_t id, int64_t most, OutfeedItems items);

  const Link link_;
  const int lane_;
  const std::shared_ptr<InfeedChannel> infeed_;
  const caf::actor_addr outfeed_;
  uint64_t id_ = 0;
  OutfeedItems gathered_;
  int64_t gathered_bytes_ = 0;
};

}  // namespace chorus::cluster
