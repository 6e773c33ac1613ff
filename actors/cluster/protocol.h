#pragma once

// What an application and its workers say to each other. worker.proto is its schema, and so
// also that of the actors' own messages which it carries.

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/runtime/collective/gloo/peers.h"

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
  bool trusted_network = false;
};
struct Welcome {
  std::vector<DeviceFacts> devices;
};
/// The worker sends each one back.
struct Heartbeat {};

struct FeedAddress {
  int replica = 0;
  FeedKind kind = FeedKind::kInfeed;
};
/// A Subscriber. Its items come back as the feed's reports.
struct Subscription {
  int64_t credits = 0;
};
/// A client's request, which gets one FeedAnswer unless it is a Grant. In the worker, its id is its
/// ticket.
struct FeedQuestion {
  uint64_t id = 0;
  ClientId client = kNoClient;
  std::variant<Enqueue, EnqueueBytes, Close, Discard, Dequeue, Subscription, Unsubscribe, Grant>
      request;
};
struct FeedOrder {
  FeedAddress feed;
  std::variant<FeedQuestion, StopWaiting, RunRequested, ClientEnded, DrainFeed, RetireFeed> content;
};
struct FeedAnswer {
  uint64_t id = 0;
  absl::Status status;
  std::vector<Literal> items;
};
struct FeedReport {
  FeedAddress feed;
  std::variant<FeedAnswer, OutfeedItems, OutfeedEnd> content;
};

/// The times in a worker's traces count back from their sending.
using ToWorker =
    std::variant<Heartbeat, command::Orders, FeedOrder, Load, DropProgram, PeerMessage>;
using ToService = std::variant<Heartbeat, command::Report, FeedReport, Loaded, PeerMessage>;

/// A message's host buffers, which are not copied, and then its fields.
using Frame = std::vector<HostBuffer>;

/// For Hello, Welcome, ToWorker and ToService.
template <class Message>
Frame Encode(const Message& message);
template <class Message>
absl::StatusOr<Message> Decode(const Frame& frame);

}  // namespace chorus::cluster
