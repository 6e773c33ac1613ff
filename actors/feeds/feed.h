#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <variant>

#include "chorus/actors/support/caf_support.h"

namespace chorus {

/// A Subscribe, with the client whose end it ends with.
struct Subscriber {
  ClientId client = kNoClient;
  OutfeedSink sink;
  int64_t credits = 0;
};

using FeedRequest = std::variant<Enqueue, Dequeue, Grant, EnqueueBytes, Close, Discard, DequeueInto,
                                 Subscriber, Unsubscribe>;

/// A feed actor's state: an infeed, an outfeed, or a stand-in for one in a worker.
class Feed {
 public:
  virtual ~Feed() = default;

  /// `wake` has the actor call Advance(), and is called on any thread. This comes first.
  virtual void Connect(std::function<void()> wake) = 0;
  /// `reply` is null for a Grant.
  virtual void Serve(FeedRequest& request, const Caller& caller, ReplyPtr reply) = 0;
  /// Does whatever has become possible.
  virtual void Advance() = 0;
  /// Called before Advance() on a wake-up. Gives a time at which to wake again, or kNever.
  virtual TimePoint Observe(TimePoint /*now*/) { return kNever; }

  /// Fails the waiting requests that `chosen` picks, and gives the earliest deadline of the rest.
  virtual TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                          const absl::Status& cause) = 0;
  /// The service has been asked for a run. The news of it may come before or after this.
  virtual void ExpectRun(RequestId /*run*/, ClientId /*owner*/) {}
  virtual void ForgetClient(ClientId client, bool crashed) = 0;

  /// A Shutdown has begun.
  virtual void Drain() = 0;
  /// No run is left. Gives whether no client would miss anything if the feed ended now.
  virtual bool Retire() = 0;
  /// Fails every request, and drops every item.
  virtual void Reset(const absl::Status& cause) = 0;
};

}  // namespace chorus
