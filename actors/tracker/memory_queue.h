#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <map>
#include <set>

#include "chorus/actors/tracker/submission.h"

namespace chorus {

/// The requests that are short of memory, and those that must not pass them.
///
/// A request waits behind an earlier one of its own client's that names one of the same handles, or
/// that is an execution which may share a replica with it. An execution that names no replicas also
/// waits behind any other such. Nothing else waits.
class MemoryQueue {
 public:
  struct Entry {
    Caller caller;
    ReplyPtr reply;
    TrackedRequest request;
    /// When it gives up. Set once it has itself been found short.
    std::optional<TimePoint> patience;
  };

  bool empty() const { return queues_.empty(); }
  int64_t size() const;
  int64_t CountOf(ClientId client) const;

  bool MustWait(ClientId client, const TrackedRequest& request) const;
  void Add(Entry entry);
  /// Offers each request that is behind no other, oldest first. `settle` gives whether it is over.
  void Retry(absl::FunctionRef<bool(Entry&)> settle);
  /// Removes the chosen requests, and gives them. Those without a Control go only with their client
  /// or the runtime, and a Release or a Reassign only with the runtime.
  std::vector<Entry> Take(const Selector& selector, bool owner_ended);

 private:
  /// By the client that sent them. None is empty.
  std::map<ClientId, std::deque<Entry>> queues_;
  /// The executions that name no replicas.
  std::set<RequestId> unplaced_;
};

}  // namespace chorus
