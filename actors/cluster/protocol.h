#pragma once

// What an application and its workers say to each other. A change here, or in the commands, needs a
// new kProtocolVersion.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chorus/actors/cluster/link.h"
#include "chorus/actors/device/protocol.h"
#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/runtime/collective/gloo/notice.h"

namespace chorus::cluster {

/// As in RuntimeOptions.
struct Limits {
  int64_t memory_limit = 0;
  int64_t unified_memory_limit = 0;
  int64_t pinned_memory_limit = 0;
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

struct Welcome {
  std::vector<DeviceFacts> devices;
};

struct FeedId {
  int replica = 0;
  FeedKind kind = FeedKind::kInfeed;
};

/// Why a replica that has told another of its stall will wait for ever. Like a PeerNotice, it goes
/// from one worker to another by way of the application.
struct Deadlock {
  int to = 0;
  uint64_t launch = 0;
  absl::Status cause;
};

// To a worker.

struct LoadOrder {
  ProgramId program;
  decltype(Load::source) source;
};
struct DropOrder {
  ProgramId program;
};

/// A Subscriber. Its items come back as the feed's reports.
struct Subscription {
  int64_t credits = 0;
};
/// A client's request, which gets one FeedAnswer unless it is a Grant.
struct FeedQuestion {
  uint64_t id = 0;
  ClientId client = kNoClient;
  std::variant<Enqueue, EnqueueBytes, Close, Discard, Dequeue, Subscription, Unsubscribe, Grant>
      request;
};
struct StopQuestion {
  uint64_t id = 0;
  absl::Status cause;
};
struct RunExpected {
  RequestId run = 0;
  ClientId owner = kNoClient;
};
struct ClientGone {
  ClientId client = kNoClient;
  bool crashed = false;
};
/// As DrainFeed, or with `retire` as RetireFeed.
struct WindDown {
  bool retire = false;
};
struct FeedOrder {
  FeedId feed;
  std::variant<FeedQuestion, StopQuestion, RunExpected, ClientGone, WindDown> content;
};

using ToWorker =
    std::variant<command::Orders, FeedOrder, LoadOrder, DropOrder, PeerNotice, Deadlock>;

// From a worker. The times in its traces count back from when it sent them.

struct LoadReport {
  ProgramId program;
  absl::Status status;
  ProgramSignature signature;
  ExecutionNeeds needs;
};

struct FeedAnswer {
  uint64_t id = 0;
  absl::Status status;
  std::optional<Items> items;
};
struct FeedReport {
  FeedId feed;
  std::variant<FeedAnswer, OutfeedItems, OutfeedEnd> content;
};

using ToService = std::variant<command::Report, FeedReport, LoadReport, PeerNotice, Deadlock>;

// Lanes, in both directions.

/// Orders, reports and notices, without large payloads.
inline constexpr int kCommandLane = 0;
/// Large payloads, and programs.
inline constexpr int kBulkLane = 1;
inline int LaneOf(FeedId feed) { return 2 + 2 * feed.replica + static_cast<int>(feed.kind); }

/// Whether a payload would hold up the commands behind it.
bool IsLarge(const std::shared_ptr<command::Payload>& payload);

void ShiftSpans(Trace& trace, int64_t ns);

Frame Encode(const ToWorker& message);
Frame Encode(const ToService& message);
std::string Encode(const Hello& hello);
std::string Encode(const Welcome& welcome);
/// InvalidArgument for what Encode cannot have made.
absl::Status Decode(const Frame& frame, ToWorker& message);
absl::Status Decode(const Frame& frame, ToService& message);
absl::Status Decode(const std::string& bytes, Hello& hello);
absl::Status Decode(const std::string& bytes, Welcome& welcome);

}  // namespace chorus::cluster
