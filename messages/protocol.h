#pragma once

// The runtime's typed actor interfaces. Sending one anything else is a compile error.
//
//   self->request(endpoints.service, caf::infinite, Upload{.values = {literal}})
//       .then([](Handle handle) { ... }, [](const caf::error& error) { ToStatus(error); });
//
// Give timeouts in the request's Control: CAF's own would not stop the work. An error that reaches
// an actor without an error handler ends that actor, so use the free function caf::anon_send to
// ignore an answer. CAF 0.17's member of that name is not anonymous.

#include <vector>

#include "chorus/messages/caf_compat.h"  // IWYU pragma: export
#include "chorus/messages/requests.h"    // IWYU pragma: export

namespace chorus {

/// What an outfeed's subscriber accepts.
using OutfeedSink = detail::Interface<OutfeedItems, OutfeedEnd>;

/// Has the outfeed push the items of its current stream to `sink`, as far as credits allow; Grant
/// gives more. Answers at once. The subscription ends with the stream, or with the sink.
/// FailedPrecondition if there is already a subscriber.
struct Subscribe {
  using Reply = Done;
  OutfeedSink sink;
  int64_t credits = 0;
};

/// Gives handles, programs and feeds to another actor, or to the runtime itself if `to` is unset,
/// so that they outlive their present owner. The sender's accepted work goes with them, since they
/// may depend on it. Answers without waiting for that work. If one of the handles is not live, all
/// of them stay as they were, but the rest still go.
struct HandOver {
  using Reply = Done;
  std::vector<Handle> handles;
  std::vector<ProgramId> programs;
  caf::actor_addr to;
  std::vector<FeedId> feeds;
};

struct Endpoints;

/// Answers at once, for a client that was given only the service.
struct GetEndpoints {
  using Reply = Endpoints;
};

namespace detail {
using ServiceProtocol = ServiceRequests::With<HandOver, GetEndpoints>;
using InfeedProtocol = InfeedRequests;
using OutfeedProtocol =
    TypeList<Grant, Dequeue, DequeueInto, Subscribe, Unsubscribe, Close, Discard>;
}  // namespace detail

/// Takes the requests of buffers.h, programs.h, opened_feeds.h and management.h, HandOver and
/// GetEndpoints.
using ServiceActor = detail::ServiceProtocol::Apply<detail::Interface>;
/// Takes Enqueue, EnqueueBytes, Close and Discard.
using InfeedActor = detail::InfeedProtocol::Apply<detail::Interface>;
/// Takes Dequeue, DequeueInto, Subscribe, Grant, Unsubscribe, Close and Discard.
using OutfeedActor = detail::OutfeedProtocol::Apply<detail::Interface>;

/// The actors that clients talk to, with the feeds by replica.
struct Endpoints {
  ServiceActor service;
  std::vector<InfeedActor> infeeds;
  std::vector<OutfeedActor> outfeeds;
};

template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Subscribe& message) {
  return inspector(message.sink, message.credits);
}
template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, HandOver& message) {
  return inspector(message.handles, message.programs, message.to, message.feeds);
}
template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, GetEndpoints& /*message*/) {
  return inspector();
}
template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Endpoints& message) {
  return inspector(message.service, message.infeeds, message.outfeeds);
}

}  // namespace chorus
