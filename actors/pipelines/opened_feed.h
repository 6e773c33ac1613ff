#pragma once

#include <deque>
#include <list>
#include <optional>
#include <set>

#include "chorus/actors/pipelines/tracker_link.h"

namespace chorus {

/// A client's request that the pipeline actor has yet to finish.
struct PendingRequest {
  Caller caller;
  ReplyPtr reply;
  /// The service watches the deadline until this is dropped.
  std::shared_ptr<void> deadline;
};

/// A literal that a client has written, or a value that a stage has left on its replicas.
struct FeedItem {
  Literal literal;
  /// Null for a literal.
  std::shared_ptr<const Handle> handle;
  /// Where a stage has several, the item is its first replica's copy.
  int replica = 0;
};

/// The items of one opened feed, the clients that wait on it and the end of its stream.
///
/// A stage reserves a slot here when it takes its input, and fills it when its step has ended. So
/// slots are in the order of the inputs, and a step never waits for room.
class OpenedFeed : public std::enable_shared_from_this<OpenedFeed> {
 public:
  struct Slot {
    int64_t bytes = 0;
    /// Unset while a stage makes it, or while it is downloaded.
    std::optional<FeedItem> item;
    bool downloading = false;
  };
  /// It expires if the feed drops the slot.
  using Reservation = std::weak_ptr<Slot>;

  OpenedFeed(FeedId id, OpenFeed options, TrackerLink& tracker);

  const std::string& tag() const { return options_.tag; }

  // For clients.

  void Write(std::vector<Literal> items, PendingRequest request);
  void Read(int64_t max_items, PendingRequest request);
  /// Lets no more writes begin. The first error takes the place of a plain end.
  void End(const absl::Status& status);
  void Release();
  void StopWaiting(const Selector& selector, const absl::Status& cause);
  void Reassign(ClientId from, ClientId to);
  void ForgetClient(const ClientEnded& ended);
  int64_t waiting() const { return std::ssize(writes_) + std::ssize(reads_); }

  // For the stages that write it.

  /// FailedPrecondition if the stream has ended, or else its failure.
  absl::Status CheckOpen() const;
  void AddWriter() { ++writers_; }
  /// `status` is unset for a stage that was refused, and so never wrote.
  void RemoveWriter(const std::optional<absl::Status>& status);
  bool HasRoom(int64_t bytes) const;
  Reservation Reserve(int64_t bytes);
  void Fill(const Reservation& reservation, FeedItem item);
  /// The slot's item will never come. If the feed is ordered, those after it are dropped too.
  void Abandon(const Reservation& reservation, const absl::Status& cause);
  /// Not OK once writers must begin no more steps.
  absl::Status failure() const { return end_.value_or(absl::OkStatus()); }

  // For the stages that read it.

  void AddReader() { ++readers_; }
  void RemoveReader() { --readers_; }
  bool HasItem() const { return !slots_.empty() && slots_.front()->item; }
  FeedItem Take();
  /// Set once no item will ever come.
  std::optional<absl::Status> outcome() const;
  /// No item will be read. Drops them, and gives `cause` to all who use the feed from now on.
  void Break(const absl::Status& cause);
  bool broken() const { return broken_; }

  // For the actor.

  /// Moves waiting requests on, and gives whether anything changed.
  bool Advance();
  /// A Shutdown has begun.
  void Drain();
  /// Whether no client would miss anything if the feed ended now.
  bool drained() const { return outcome() || (!ever_read_ && writes_.empty()); }
  bool unused() const { return released_ && readers_ + writers_ == 0; }

 private:
  struct PendingWrite : PendingRequest {
    std::vector<Literal> items;
    size_t written = 0;
  };
  struct PendingRead : PendingRequest {
    int64_t max_items = 1;
  };
  using Slots = std::deque<std::shared_ptr<Slot>>;

  bool AdvanceWrites();
  bool AdvanceReads();
  void Download(const std::shared_ptr<Slot>& slot);
  void Drop(const Slots::iterator& first, const Slots::iterator& last);
  static void Fail(const PendingWrite& write, const absl::Status& cause);

  const OpenFeed options_;
  const std::string name_;
  TrackerLink& tracker_;

  Slots slots_;
  int64_t bytes_ = 0;
  std::list<PendingWrite> writes_;
  std::list<PendingRead> reads_;
  std::set<ClientId> producers_;
  int readers_ = 0;
  int writers_ = 0;
  // What readers get after the last item, which may still be waiting for room or being made.
  std::optional<absl::Status> end_;
  // Set once a writer has finished, or a Shutdown has begun.
  bool ends_with_writers_ = false;
  bool ever_read_ = false;
  bool broken_ = false;
  bool released_ = false;
};

}  // namespace chorus
