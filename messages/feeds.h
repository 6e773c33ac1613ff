#pragma once

// Requests to a replica's infeed and outfeed actors. A feed is a bounded queue that carries one
// stream of items after another, in order. Subscribe is in protocol.h, since it names an actor.

#include <absl/status/status.h>

#include <optional>
#include <vector>

#include "chorus/messages/common.h"
#include "chorus/runtime/core/literal.h"

namespace chorus {

/// Adds items to the infeed, and answers once all have room, which paces the producer. Borrowed
/// memory is not touched after the reply. A request that stops part of the way says how far it got.
///
/// A program that takes an item of the wrong shape fails, and that item alone is dropped; its
/// producer's next request is refused with the same InvalidArgument. If the last program that reads
/// the feed fails, its producers get that failure in place of waiting. What it leaves is kept for
/// its owner's next run, and is dropped before anyone else's.
struct Enqueue {
  using Reply = Done;
  std::vector<Literal> items;
  /// The shape on the device, if it has dynamic dimensions that the items fit within.
  std::optional<Shape> shape;
  Control control;
};

/// As Enqueue, for one item that is already in the device's form.
/// InvalidArgument unless each leaf has exactly its Shape::device_bytes().
struct EnqueueBytes {
  using Reply = Done;
  Shape shape;
  std::vector<HostBuffer> leaves;
  Control control;
};

/// Ends a feed's stream after the items so far; later items start the next stream. At the end, a
/// run over feeds finishes, while an infeed instruction or a Dequeue gets OutOfRange.
/// ResourceExhausted if 4,096 ends are already waiting.
struct Close {
  using Reply = Done;
  Control control;
};

/// Drops the items and ends of streams that a feed holds, and answers at once. Requests that are
/// waiting for room on the infeed get Cancelled.
struct Discard {
  using Reply = Done;
};

struct Items {
  std::vector<Literal> items;
};

/// Answers with the next items of the outfeed as soon as there is one. At the end of a stream the
/// answer is OutOfRange, or the failure of the program that was writing it.
/// FailedPrecondition while there is a subscriber.
struct Dequeue {
  using Reply = Items;
  int64_t max_items = 1;
  /// If the next item has another shape it stays queued, and both this request and the program
  /// that wrote it, if that is still running, get InvalidArgument.
  std::optional<Shape> shape;
  Control control;
};

/// Local. As Dequeue, for one item of the shape of `destination`, with dynamic sizes at their
/// bounds. Writes into that memory, even if it is shared, and answers with a view of it.
struct DequeueInto {
  using Reply = Literal;
  Literal destination;
  Control control;
};

/// Lets the outfeed push more items to its subscriber. Has no answer.
struct Grant {
  using Reply = void;
  int64_t credits = 0;
};

/// Ends the subscription, if any. Nothing is pushed after the answer.
struct Unsubscribe {
  using Reply = Done;
};

/// Pushed to a subscriber, at the cost of one credit for each item.
struct OutfeedItems {
  using Reply = void;
  int replica = 0;
  std::vector<Literal> items;
};

/// Pushed to a subscriber at the end of the stream, which also ends the subscription.
struct OutfeedEnd {
  using Reply = void;
  int replica = 0;
  /// OK, or the failure that cut the stream short.
  absl::Status status;
};

}  // namespace chorus
