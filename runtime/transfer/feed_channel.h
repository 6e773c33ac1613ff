#pragma once

// What a replica's feed actors share with its device: a ring of items each, and a queue of news.

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/budget.h"
#include "chorus/runtime/device/doorbell.h"
#include "chorus/runtime/device/event.h"
#include "chorus/runtime/device/ids.h"
#include "chorus/runtime/device/news_queue.h"
#include "chorus/runtime/transfer/feed_ring.h"

namespace chorus {

class Buffer;
struct FeedChannels;

// News from a device to a feed. A run is any execution that uses the feed. Each is admitted, may
// be started and stopped, and then ends; its end is in the queue before its request is answered.

struct RunAdmitted {
  RequestId run = 0;
  ClientId owner = kNoClient;
  /// Whether it is a run over feeds, which has one stream of items to itself.
  bool whole_stream = false;
};
struct RunStarted {
  RequestId run = 0;
};
/// The run takes no further item. It may still give one.
struct RunStopped {
  RequestId run = 0;
  absl::Status cause;
  /// Another than at admission after a HandOver.
  ClientId owner = kNoClient;
  bool owner_ended = false;
};
struct RunEnded {
  RequestId run = 0;
  absl::Status status;
  /// The stream of the last infeed entry that it took, if any.
  std::optional<int64_t> stream;
  /// If it started, how many items the outfeed had ever been given when it returned.
  int64_t items_given = 0;
};
struct ItemRefused {
  ClientId producer = kNoClient;
  absl::Status cause;
};
struct DeviceLost {
  absl::Status cause;
  bool for_good = false;
};
using FeedNews =
    std::variant<RunAdmitted, RunStarted, RunStopped, RunEnded, ItemRefused, DeviceLost>;

/// The entries that one producer adds to one stream of the infeed.
struct ItemSource {
  /// What a failed run leaves is reserved for its owner, so that it reaches nobody else's run.
  bool ReadableBy(ClientId owner) const {
    return !reserved.load() || heir.load() == owner || producer == owner;
  }

  ClientId producer = kNoClient;
  int64_t stream = 0;
  /// Only the infeed's actor writes these, `heir` first.
  std::atomic<ClientId> heir = kNoClient;
  std::atomic<bool> reserved = false;
};

/// An item's copy in device memory. It counts against the replica's budget and its feed's bounds
/// until it is destroyed, which is when the device has passed its last use.
class StagedItem {
 public:
  /// Null if the budget has no room.
  static std::shared_ptr<StagedItem> Reserve(const std::shared_ptr<FeedChannels>& channels,
                                             bool infeed, int64_t bytes);

  StagedItem(std::shared_ptr<FeedChannels> channels, bool infeed, int64_t bytes);
  StagedItem(const StagedItem&) = delete;
  StagedItem& operator=(const StagedItem&) = delete;
  ~StagedItem();

  /// The device makes these. An infeed's may be read once `uploaded` is recorded.
  std::vector<std::shared_ptr<Buffer>> leaves;
  EventRef uploaded;

 private:
  const std::shared_ptr<FeedChannels> channels_;
  const bool infeed_;
  const int64_t bytes_;
};

struct InfeedItem {
  /// Not OK in the entry that ends a stream.
  absl::Status end;
  std::shared_ptr<const ItemSource> source;
  Shape shape;
  /// Where a device can read host memory, the producer's own bytes, in the device's form.
  absl::InlinedVector<HostBuffer, 2> host_leaves;
  /// Otherwise a copy on the device.
  std::shared_ptr<StagedItem> staged;
};

struct OutfeedItem {
  RequestId run = 0;
  /// As the program gave it, with its bounds.
  Shape shape;
  Literal value;
  /// Set while the value is on its way from the device, and arrives in `download`.
  EventRef downloaded;
  std::shared_ptr<Literal> download;
};

template <class Item>
struct FeedChannel {
  FeedChannel(int64_t max_items, int64_t max_bytes, int64_t spare_slots)
      : ring(max_items, max_bytes, spare_slots) {}

  FeedRing<Item> ring;
  /// Rung for items and for room. The actor may mute it, which it never does to `news`.
  Doorbell ring_bell;
  NewsQueue<FeedNews> news;
  std::atomic<int64_t> stalled_ns = 0;
};

struct FeedChannels {
  FeedChannels(int64_t max_items, int64_t max_bytes, std::shared_ptr<Budget> budget)
      : infeed(max_items, max_bytes, /*spare_slots=*/16),
        outfeed(max_items, max_bytes, /*spare_slots=*/0),
        budget(std::move(budget)) {}

  /// Whether it may make the infeed reserve or drop items.
  static bool IsFailure(const FeedNews& news) {
    const auto* ended = std::get_if<RunEnded>(&news);
    return ended != nullptr ? !ended->status.ok() : std::holds_alternative<DeviceLost>(news);
  }
  void TellInfeed(FeedNews news) {
    if (IsFailure(news)) ++unheard_failures;
    infeed.news.Push(std::move(news));
  }

  FeedChannel<InfeedItem> infeed;
  FeedChannel<OutfeedItem> outfeed;
  /// Of the memory that items are staged in.
  const std::shared_ptr<Budget> budget;

  /// The infeed's live StagedItems.
  std::atomic<int64_t> staged_items = 0;
  std::atomic<int64_t> staged_bytes = 0;
  /// How many times the outfeed has been about to take memory from the budget for an item, and has
  /// then given it back or been refused. So the infeed can tell a shortage that will pass.
  std::atomic<int64_t> outfeed_claims = 0;
  std::atomic<int64_t> outfeed_returns = 0;

  /// The failures and losses in the infeed's news that its actor has yet to act on. No run takes an
  /// item while there is one, since the item may be about to be reserved or dropped.
  std::atomic<int64_t> unheard_failures = 0;
  /// The latest run whose request the infeed's actor has read. A later one takes no item yet, since
  /// it could overtake a Discard that was sent before it.
  std::atomic<RequestId> last_expected_run = 0;
  /// Set at shutdown: an empty infeed is then the end of the stream.
  std::atomic<bool> infeed_finished = false;
};

}  // namespace chorus
