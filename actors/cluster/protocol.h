#pragma once

// What a cluster's service and its workers say to each other. A change here needs a new
// kProtocolVersion.
//
// Handles have the same ids on every worker, which the service chooses. Programs have each
// worker's own. Requests name replicas by their index on the worker.

#include <absl/status/statusor.h>

#include <optional>
#include <variant>

#include "chorus/actors/cluster/link.h"
#include "chorus/actors/support/reply.h"
#include "chorus/runtime/collective/gloo/notice.h"

namespace chorus::cluster {

/// As in RuntimeOptions.
struct Limits {
  int64_t memory_limit = 0;
  int64_t unified_memory_limit = 0;
  int64_t pinned_memory_limit = 0;
  absl::Duration reclaim_timeout;
  int64_t staging_bytes = 0;
  bool force_staging = false;
  int64_t feed_items = 0;
  int64_t feed_bytes = 0;
  int host_threads = 0;
};

/// Asks a worker for a runtime. It gets replicas `worker`, `worker + workers` and so on.
struct Hello {
  int worker = 0;
  int workers = 0;
  int replicas = 0;
  /// Those of all workers that are reached at `host`.
  int replicas_on_host = 0;
  std::string host;
  std::string platform;
  MemoryKind memory = MemoryKind::kDevice;
  Limits limits;
};

/// How many of `replicas` fall to one of `workers`.
inline int ShareOf(int worker, int workers, int replicas) {
  return (replicas - worker + workers - 1) / workers;
}

// From the service.

using ServiceRequest =
    std::variant<Execute, Release, Await, Upload, Download, Deconstruct, Allocate, ReadShape,
                 WriteBytes, ReadBytes, CopyBytes, Advise, RunOverFeeds, LoadProgram, LoadKernel,
                 Unload, GetStatistics, StartTrace, StopTrace, ResetDevice, Shutdown>;

enum class CallMode : uint8_t {
  kPlain,
  /// Also tells of its acceptance.
  kEarly,
  /// A launch that is only checked. Its answer is the handles that it would donate.
  kRehearsal,
};

/// A worker's part of a request, which ends with one Ended. The id of a launch is its number.
struct Call {
  uint64_t id = 0;
  ServiceRequest request;
  CallMode mode = CallMode::kPlain;
  uint64_t first_handle = 0;
  /// On the service's steady clock, for lining traces up.
  int64_t sent_ns = 0;
};

struct FeedId {
  int index = 0;
  bool infeed = false;
  auto operator<=>(const FeedId&) const = default;
};

/// A Subscribe. Its items come back as Pushed, with the call's id.
struct Subscription {
  int64_t credits = 0;
};
struct ClientGone {
  bool crashed = false;
};
using FeedRequest = std::variant<Enqueue, EnqueueBytes, Close, Discard, Dequeue, Subscription,
                                 Unsubscribe, Grant, ClientGone>;

/// As Call. Grant and ClientGone have no Ended.
struct FeedCall {
  uint64_t id = 0;
  FeedId feed;
  ClientId client = kNoClient;
  FeedRequest request;
};

/// Stops a call, unless it has ended.
struct Abort {
  uint64_t id = 0;
  std::optional<FeedId> feed;
  absl::Status cause;
  /// Lets the call be accepted first, because other workers have accepted theirs or will.
  bool after_acceptance = false;
};

using ToWorker = std::variant<Call, FeedCall, Abort, PeerNotice>;

// From a worker.

using Answer = std::variant<Done, Handle, Handles, Program, Literal, HostBuffer, Shape, Items,
                            Statistics, Trace>;

/// Also sent, unasked, for a launch that may wait on a feed.
struct Accepted {
  uint64_t id = 0;
  Answer answer;
  bool on_feeds = false;
};

/// A call that failed after its acceptance still has its answer, whose handles must be released.
struct Ended {
  uint64_t id = 0;
  absl::Status status;
  Answer answer;
};

struct Pushed {
  uint64_t id = 0;
  std::variant<OutfeedItems, OutfeedEnd> content;
};

/// A launch can never finish, and must be aborted everywhere.
struct Stuck {
  uint64_t id = 0;
  absl::Status cause;
};

using ToService = std::variant<Accepted, Ended, Pushed, Stuck, PeerNotice>;

// Lanes, in both directions.

/// Only small frames, so it is never held up.
inline constexpr int kControlLane = 0;
/// Large frames that need no order: uploads, and answers.
inline constexpr int kBulkLane = 1;
/// The other calls, which take effect in order.
inline constexpr int kCallLane = 2;
inline int LaneOf(FeedId feed) { return 3 + 2 * feed.index + (feed.infeed ? 0 : 1); }

/// Sends in `lane`, or else in the one that suits the message's size.
void Tell(const Link& link, const ToService& message, std::optional<int> lane = std::nullopt);

Frame Encode(const ToWorker& message);
Frame Encode(const ToService& message);
std::string Encode(const Hello& hello);
/// InvalidArgument for what Encode cannot have made.
absl::Status Decode(const Frame& frame, ToWorker& message);
absl::Status Decode(const Frame& frame, ToService& message);
absl::Status Decode(const std::string& bytes, Hello& hello);

}  // namespace chorus::cluster
