#pragma once

#include "chorus/actors/cluster/protocol.h"
#include "chorus/runtime/device/news_queue.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus::cluster {

/// From a feed's stand-in to the actor that has its worker's link.
struct SendToFeed : InternalMessage {
  FeedOrder order;
  /// Only with a StopWaiting, which is then not sent. It fails with the cause once the link has
  /// let go of the question's memory.
  ReplyPtr reply;
  /// The question is to reach the worker even so.
  bool keep = false;
};

/// The worker does not answer. Stopped requests end now, with `caveat` after their cause.
struct Silence {
  std::string caveat;
};
/// A status is the worker's health, when that changes.
using FeedInbox =
    NewsQueue<std::variant<FeedAnswer, OutfeedItems, OutfeedEnd, Silence, absl::Status>>;

/// Copies a literal that a worker has sent into the caller's memory, on `copier` if it is large.
/// Then calls `done` there with the view that holds it.
void FillDestination(TaskThread& copier, Literal value, const Literal& destination,
                     std::function<void(absl::StatusOr<Literal>)> done);

/// Stands in for a feed in a worker, and forwards its requests by way of `devices`.
std::shared_ptr<Feed> MakeRemoteFeed(FeedAddress id, caf::actor devices,
                                     std::shared_ptr<FeedInbox> inbox,
                                     std::shared_ptr<TaskThread> copier);

}  // namespace chorus::cluster
