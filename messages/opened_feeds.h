#pragma once

// Requests to the service about the feeds that clients open, which join runs into pipelines.
//
// An opened feed is a bounded queue that carries one stream of items. Clients write and read it
// with these requests, and runs with RunOverFeeds::input and RunOverFeeds::output. What a run
// writes stays on its device until it is read.
//
// The stream ends when it is closed, or when the last run that writes it finishes. A run that fails
// or is stopped breaks both of its feeds: readers further down get the items before the failure and
// then its cause, and writers further up get the cause at once.

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "chorus/messages/feeds.h"

namespace chorus {

/// Answers at once with an empty feed. InvalidArgument for a limit below 1.
struct OpenFeed {
  using Reply = FeedId;
  /// What it holds, counting the items that runs are making for it. An empty feed also admits one
  /// item of any size.
  int64_t max_items = 8;
  int64_t max_bytes = 64 << 20;
  /// With several runs writing it: whether results keep the order in which their inputs were
  /// taken, or are read as they come.
  bool ordered = true;
  /// Shows in errors, statistics and out-of-memory reports.
  std::string tag;
};

/// Adds items, and answers once all have room, which paces the producer. A request that stops part
/// of the way says how far it got. If its sender crashes, the stream ends with Aborted.
/// FailedPrecondition once the stream has ended; or the cause that broke the feed.
struct WriteFeed {
  using Reply = Done;
  FeedId feed;
  std::vector<Literal> items;
  Control control;
};

/// Answers with the next items as soon as there is one. A request that is stopped loses none.
/// OutOfRange at the end of the stream; or the cause that broke the feed.
struct ReadFeed {
  using Reply = Items;
  FeedId feed;
  int64_t max_items = 1;
  Control control;
};

/// Ends the stream after the items that have been sent, and those of the runs that write it.
/// Answers at once.
struct CloseFeed {
  using Reply = Done;
  FeedId feed;
  /// If not OK, readers get this in place of the end, and the runs that write the feed stop.
  absl::Status status;
};

/// Gives a feed up at once, as the end of its owner does. Runs that read it go on for as long as
/// items can still come. If none reads it, its items are dropped and its writers are cancelled.
struct ReleaseFeed {
  using Reply = Done;
  FeedId feed;
};

}  // namespace chorus
