#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "chorus/actors/support/reply.h"
#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/device/operation.h"

namespace chorus {

/// What all of a runtime's requests report to, from any thread.
struct Progress {
  std::atomic<int64_t> unfinished = 0;
  /// Those among them that may wait on a feed.
  std::atomic<int64_t> on_feeds = 0;
  /// Called when a request fails, since its device may have been lost. Set at start-up.
  std::function<void()> on_failure;
};

/// An operation with a client waiting for its answer. Ending it sends that, unless it has gone.
///
/// Cancel() also serves to refuse one. Everything below `caller` is set by the one actor that
/// admits the request, between Admit() and Publish().
class Request final : public Operation {
 public:
  /// Counts as unfinished in `progress`, if given, until it ends.
  Request(ReplyPtr reply, std::shared_ptr<Progress> progress);

  void AnswerNow(ReplyValue answer) { std::exchange(reply_, nullptr)->Send(std::move(answer)); }
  void MayWaitOnFeeds();
  bool may_wait_on_feeds() const { return on_feeds_; }

  /// The service's own notes.
  Caller caller;
  /// From a cluster's service, through Reply::Attach. If not 0, the id of the next new handle.
  uint64_t next_handle = 0;
  /// Likewise. The launch is only checked, and answered with the handles that it would donate.
  bool rehearsal = false;

  /// The answer at the end. A job may fill it in.
  ReplyValue value;
  /// Sends `value` even after a failure, which its handles then carry.
  bool value_outlives_failure = false;
  /// Completes `value` before a success is answered.
  std::function<void(ReplyValue&)> finish;
  /// Runs before a failure is answered.
  std::function<void()> undo;
  std::unique_ptr<CollectiveSession> collectives;

 private:
  void OnEnd(const absl::Status& status) override;

  ReplyPtr reply_;
  const std::shared_ptr<Progress> progress_;
  bool on_feeds_ = false;
};
using RequestRef = std::shared_ptr<Request>;

/// Requests in the order that they came. Those that have ended are forgotten now and then, so
/// their ending needs no message.
class RequestList {
 public:
  void Add(RequestRef request);
  /// Valid until the next call. Some may end meanwhile.
  const std::vector<RequestRef>& Unfinished();

 private:
  std::vector<RequestRef> requests_;
  size_t next_sweep_ = 0;
};

}  // namespace chorus
