#pragma once

// Requests to the service that watch and steer the runtime itself.

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "chorus/messages/common.h"
#include "chorus/runtime/device/trace.h"

namespace chorus {

/// Stops the unfinished requests, to the service or any feed, that carry `ticket`; without one, all
/// of the sender's. Answers at once. Each of them then ends with Cancelled, unless it finishes
/// first.
struct Cancel {
  using Reply = Done;
  Ticket ticket;
};

struct MemoryStatistics {
  int64_t bytes_in_use = 0;
  int64_t peak_bytes = 0;
  /// Freed, and kept for reuse.
  int64_t pooled_bytes = 0;
  int64_t limit_bytes = 0;
};

struct FeedStatistics {
  int64_t queued_items = 0;
  int64_t queued_bytes = 0;
  /// How long programs have waited on this feed.
  absl::Duration stalled;
};

struct ReplicaStatistics {
  /// Such as "cuda:0".
  std::string device;
  /// Not OK once the device is lost for good, and while its worker is lost or silent.
  absl::Status health;
  int restarts = 0;
  MemoryStatistics device_memory;
  MemoryStatistics unified_memory;
  MemoryStatistics pinned_memory;
  int64_t staging_bytes = 0;
  /// Commands that the device has not completed.
  int64_t queued_jobs = 0;
  FeedStatistics infeed;
  FeedStatistics outfeed;
};

struct TagStatistics {
  std::string tag;
  int64_t handles = 0;
  /// Over all replicas. Memory that handles share counts for each.
  int64_t bytes = 0;
};

struct Statistics {
  std::vector<ReplicaStatistics> replicas;
  /// Live handles, largest first.
  std::vector<TagStatistics> tags;
  int64_t handles = 0;
  int64_t programs = 0;
  int64_t unfinished_requests = 0;
  /// Opened feeds, with those that are released but that a run still uses.
  int64_t feeds = 0;
};

/// Answers at once.
struct GetStatistics {
  using Reply = Statistics;
};

/// Starts a new trace, and answers at once.
struct StartTrace {
  using Reply = Done;
  int64_t max_spans = 1'000'000;
};

/// Answers at once with the spans that have ended since StartTrace.
struct StopTrace {
  using Reply = Trace;
};

/// Gives a replica a fresh device, and answers once the old one's memory, staging and threads have
/// been returned, which waits for a kernel that is running. Its unfinished work, its copies of
/// values and its feeds' items are lost; programs, leases and other replicas are not.
/// InvalidArgument for an unknown replica; Unavailable if the device cannot be used again.
struct ResetDevice {
  using Reply = Done;
  int replica = 0;
};

/// Refuses new requests, and answers once every earlier one has been answered and all handles are
/// released. The runtime's actors then end.
struct Shutdown {
  using Reply = Done;
  /// How long accepted work may go on before it is cancelled. Meanwhile the feeds that clients
  /// write close after the items that they have been sent. Outfeeds' subscribers and waiting
  /// requests still get theirs, as do the readers of opened feeds.
  absl::Duration drain = absl::ZeroDuration();
};

}  // namespace chorus
