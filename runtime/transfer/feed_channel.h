#pragma once

// What a device's feed actors share with the program that is running on it.

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <functional>
#include <memory>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/buffer.h"
#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/operation.h"
#include "chorus/runtime/transfer/feed_ring.h"

namespace chorus {

/// Calls a feed's actor at most once for each time that it asked, so news arrives in batches.
class Doorbell {
 public:
  /// Called once, before anything rings.
  void Connect(std::function<void()> notify) { notify_ = std::move(notify); }
  /// After this the actor looks once more at what it is waiting for.
  void Arm() { armed_ = true; }
  void RingIfArmed() {
    if (armed_.load() && armed_.exchange(false)) Ring();
  }
  void Ring() const {
    if (notify_) notify_();
  }

 private:
  std::atomic<bool> armed_ = false;
  std::function<void()> notify_;
};

struct InfeedItem {
  /// Not OK in the entry that ends a stream.
  absl::Status end;
  Shape shape;
  /// Where a device can read host memory, the producer's own bytes, in the device's form.
  absl::InlinedVector<HostBuffer, 2> host_leaves;
  /// Otherwise a copy on the device, which `uploaded` defines.
  BufferList device_leaves;
  EventRef uploaded;
  uintptr_t producer = 0;
};

struct InfeedChannel {
  /// Bad news for producers.
  struct Complaint {
    absl::Status status;
    /// Whose item was refused, or nobody's if the last program that read the feed has failed.
    std::optional<uintptr_t> producer;
    int64_t runs_admitted = 0;
  };

  InfeedChannel(int64_t max_items, int64_t max_bytes) : ring(max_items, max_bytes, /*spare=*/16) {}

  FeedRing<InfeedItem> ring;
  MpscQueue<Complaint> complaints;
  Doorbell doorbell;
  /// Set at shutdown: an empty ring is then the end of the stream.
  std::atomic<bool> finished = false;
  /// Executions that use this feed.
  std::atomic<int64_t> runs_admitted = 0;
  std::atomic<int64_t> runs_ended = 0;
  std::atomic<int64_t> stalled_ns = 0;
};

struct OutfeedItem {
  /// As the program gave it, with its bounds.
  Shape shape;
  Literal value;
  /// Set while the value is on its way from the device, and arrives in `download`.
  EventRef downloaded;
  std::shared_ptr<Literal> download;
  std::weak_ptr<Operation> source;
};

struct OutfeedChannel {
  /// The end of a stream, which comes after `position` items. Ends never wait for room.
  struct End {
    int64_t position = 0;
    absl::Status status;
    int64_t runs_admitted = 0;
  };

  OutfeedChannel(int64_t max_items, int64_t max_bytes) : ring(max_items, max_bytes) {}

  FeedRing<OutfeedItem> ring;
  MpscQueue<End> ends;
  Doorbell doorbell;
  /// Executions that use this feed, and how many items had been read when the last was admitted.
  std::atomic<int64_t> runs_admitted = 0;
  std::atomic<int64_t> read_at_admission = 0;
  std::atomic<int64_t> stalled_ns = 0;
};

}  // namespace chorus
