#include "chorus/actors/cluster/pusher.h"

#include <caf/actor_system.hpp>

#include "chorus/actors/feeds/feed_actors.h"

namespace chorus::cluster {
namespace {

constexpr auto kLinger = std::chrono::milliseconds(10);

}  // namespace

Pusher::Pusher(Link link, const Replica& replica, const OutfeedActor& outfeed)
    : link_(std::move(link)),
      lane_(LaneOf({replica.index(), false})),
      infeed_(replica.infeed()),
      outfeed_(outfeed.address()) {}

Outfeed::Subscriber Pusher::Subscriber(uint64_t id, ClientId client, int64_t credits) {
  // Most of the credits stay in circulation.
  return {.client = client,
          .credits = credits,
          .push = [self = shared_from_this(), id,
                   credits](OutfeedItems items) { self->Push(id, credits / 4, std::move(items)); },
          .end =
              [self = shared_from_this(), id](OutfeedEnd end) {
                self->Flush();
                Tell(self->link_, Pushed{id, std::move(end)}, self->lane_);
              }};
}

void Pusher::Push(uint64_t id, int64_t most, OutfeedItems items) {
  const bool first = gathered_.items.empty();
  id_ = id;
  gathered_.replica = items.replica;
  for (Literal& item : items.items) {
    gathered_bytes_ += item.shape().host_bytes();
    gathered_.items.push_back(std::move(item));
  }
  const auto outfeed = caf::actor_cast<caf::strong_actor_ptr>(outfeed_);
  if (outfeed == nullptr || infeed_->ring.size() == 0 || std::ssize(gathered_.items) >= most ||
      gathered_bytes_ > kSmallFrameBytes) {
    return Flush();
  }
  if (!first) return;
  VisitFeed flush;
  flush.visit = [self = shared_from_this()](auto /*feed*/) { self->Flush(); };
  caf::actor_clock& clock = outfeed->home_system->clock();
  clock.schedule_message(
      clock.now() + kLinger, outfeed,
      caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(flush)));
}

void Pusher::Flush() {
  gathered_bytes_ = 0;
  if (!gathered_.items.empty()) Tell(link_, Pushed{id_, std::exchange(gathered_, {})}, lane_);
}

}  // namespace chorus::cluster
