#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "chorus/actors/feeds/local_feed.h"

namespace chorus {

/// An outfeed actor's state: it hands the ring's items, and the ends of streams, to the requests
/// that wait for them or to a subscriber.
///
/// What a stopped run leaves goes only to its audience: its owner, and the clients that were
/// already reading it. It is dropped when anyone else reads.
class Outfeed final : public LocalFeed<Outfeed, OutfeedItem> {
 public:
  Outfeed(int replica, const std::shared_ptr<FeedChannels>& channels, caf::actor device)
      : LocalFeed(replica, channels, channels->outfeed, std::move(device)) {}

  void On(Dequeue& dequeue, const Caller& caller, ReplyPtr reply);
  void On(DequeueInto& dequeue, const Caller& caller, ReplyPtr reply);
  void On(Subscriber& subscriber, const Caller& caller, ReplyPtr reply);
  void On(Unsubscribe& unsubscribe, const Caller& caller, ReplyPtr reply);
  void On(Close& close, const Caller& caller, ReplyPtr reply);
  void On(Discard& discard, const Caller& caller, ReplyPtr reply);
  void On(const Grant& grant, const Caller& caller, ReplyPtr reply);

  // In outfeed_runs.cc.
  void Hear(const RunAdmitted& admitted);
  void Hear(const RunStarted& /*started*/) {}
  void Hear(const RunStopped& stopped);
  void Hear(const RunEnded& ended);
  void Hear(const ItemRefused& /*refused*/) {}
  void Hear(const DeviceLost& lost);
  void ExpectRun(RequestId run, ClientId /*owner*/) override { last_requested_ = run; }

  void Advance() override;
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                  const absl::Status& cause) override;
  void ForgetClient(ClientId client, bool crashed) override;
  void Drain() override {}
  bool Retire() override { return channel_.ring.empty() || !NextReader(); }
  void Reset(const absl::Status& cause) override;

 private:
  struct Reader {
    ClientId client = kNoClient;
    /// How many runs had been admitted when it began to wait.
    int64_t admissions = 0;
  };

  struct Waiting {
    Caller caller;
    ReplyPtr reply;
    int64_t max_items = 1;
    std::optional<Shape> shape;
    std::optional<Literal> destination;
    int64_t admissions = 0;
  };

  // A run that is unfinished, or whose failure is still queued.
  struct Run {
    ClientId owner = kNoClient;
    bool whole_stream = false;
    /// The others in its audience.
    std::set<ClientId> readers;
    /// Once it has failed or been stopped, how many runs had been admitted by then.
    std::optional<int64_t> failed_at;
    /// By a cancellation or a deadline, as against an error.
    bool stopped = false;
    bool owner_ended = false;
    /// Its device was reset or lost.
    bool lost = false;
    /// Readers were waiting then, and so have heard of it.
    bool loss_heard = false;
    /// One of its items was read after a later run had been admitted.
    bool read_late = false;
  };

  // The end of a stream, which comes after `position` items. Ends never wait for room.
  struct End {
    int64_t position = 0;
    absl::Status status;
    /// The run that ended it, if any.
    RequestId run = 0;
  };

  void Add(Waiting request);
  std::optional<Reader> NextReader() const;
  /// Whether something was served or dropped.
  bool ServeNext(int64_t pushed);
  bool ServeNextEnd(const std::optional<Reader>& reader);
  void ServeEnd(const absl::Status& status, const Run* run = nullptr);
  void ServeItems(int64_t available);
  void Fill(Waiting request, Literal value);
  std::vector<Literal> Take(int64_t count, const std::optional<Shape>& shape);
  /// Spares what runs after `last` have given.
  void DropItems(RequestId last);

  // In outfeed_runs.cc.
  Run* FindRun(RequestId id);
  void NoteFailure(Run& run, const absl::Status& cause);
  void AddEnd(End end);
  bool Superseded(const Run& run) const { return run.failed_at && admissions_ > *run.failed_at; }
  bool GetsItems(const Run& run, const std::optional<Reader>& reader) const;
  bool GetsEnd(const Run& run, const std::optional<Reader>& reader) const;

  std::deque<Waiting> waiting_;
  std::optional<Subscriber> subscriber_;
  int64_t subscribed_at_ = 0;
  std::deque<End> ends_;
  EventRef watched_download_;

  std::map<RequestId, Run> runs_;
  std::set<RequestId> unfinished_;
  /// The failures of runs that never started, which wait for the streams of those ahead of them.
  std::map<RequestId, absl::Status> deferred_ends_;
  /// How many items the ring had been given when the last run that started returned.
  int64_t items_given_ = 0;
  RequestId last_requested_ = 0;
  int64_t admissions_ = 0;
  ClientId last_owner_ = kNoClient;
};

}  // namespace chorus
