#pragma once

#include <functional>
#include <map>

#include "chorus/actors/support/caf_support.h"
#include "chorus/actors/tracker/submission.h"

namespace chorus {

/// The tracker's answer to a request of the pipeline actor's.
struct TrackerAnswer : InternalMessage {
  RequestId request = 0;
  absl::StatusOr<ReplyValue> result;
};

/// The pipeline actor's way to the tracker, of which it is a client.
class TrackerLink {
 public:
  using Handler = std::function<void(absl::StatusOr<ReplyValue>)>;

  TrackerLink(caf::actor_addr self, caf::actor_addr tracker)
      : self_(std::move(self)), tracker_(std::move(tracker)) {}

  /// A reply that any thread may discharge, to send `self` the answer to `request`.
  static ReplyPtr ReplyTo(caf::actor_addr self, RequestId request);

  /// Each has On() call `handler` with the answer, unless the link ends first.
  void Ask(Caller caller, TrackedRequest request, Handler handler);
  void Expect(RequestId request, Handler handler) {
    handlers_.emplace(request, std::move(handler));
  }
  void On(TrackerAnswer& answer);
  bool idle() const { return handlers_.empty(); }

  /// These have no answer.
  void Tell(TrackedRequest request);
  void Tell(Stop stop) const { Post(tracker_, Submission{{}, {}, nullptr, std::move(stop)}); }
  void Forward(Submission submission) const { Post(tracker_, std::move(submission)); }

  /// Releases `handle` when the last copy of what it gives is dropped.
  std::shared_ptr<const Handle> Own(Handle handle);

 private:
  const caf::actor_addr self_;
  const caf::actor_addr tracker_;
  RequestId next_request_ = kFirstPipelineRequest;
  // Last, since a handler may own a handle.
  std::map<RequestId, Handler> handlers_;
};

}  // namespace chorus
