#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "chorus/actors/feeds/local_feed.h"

namespace chorus {

/// An infeed actor's state: it admits items to the ring as room appears, and has them uploaded so
/// that they are on the device before the program asks.
///
/// A run that fails leaves the rest of its stream behind. Those leftovers are reserved for its
/// owner, whose next run reads them. They are dropped once the owner has ended, or someone else
/// wants the feed.
class Infeed final : public LocalFeed<Infeed, InfeedItem> {
 public:
  /// With `direct`, the device can read the producer's own memory.
  Infeed(int replica, const std::shared_ptr<FeedChannels>& channels, caf::actor device, bool direct)
      : LocalFeed(replica, channels, channels->infeed, std::move(device)), direct_(direct) {}

  void On(Enqueue& enqueue, const Caller& caller, ReplyPtr reply);
  void On(EnqueueBytes& enqueue, const Caller& caller, ReplyPtr reply);
  void On(Close& close, const Caller& caller, ReplyPtr reply);
  void On(Discard& discard, const Caller& caller, ReplyPtr reply);

  // In infeed_runs.cc.
  void Hear(const RunAdmitted& admitted);
  void Hear(const RunStarted& /*started*/) {}
  void Hear(const RunStopped& stopped);
  void Hear(const RunEnded& ended);
  void Hear(const ItemRefused& refused);
  void Hear(const DeviceLost& lost) { Reset(lost.cause); }
  void ExpectRun(RequestId run, ClientId owner) override;

  void Advance() override;
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                  const absl::Status& cause) override;
  /// A producer that crashed, or whose requests were still waiting, ends its stream with a failure.
  void ForgetClient(ClientId client, bool crashed) override;
  /// Refuses new items, and ends the stream for good after those that are waiting.
  void Drain() override { draining_ = true; }
  bool Retire() override { return true; }
  void Reset(const absl::Status& cause) override;

 private:
  struct Source : ItemSource {
    /// Sources are numbered as they appear.
    int64_t number = 0;
    /// Its producer has yet to hear of `failure_`.
    bool uninformed = false;
    bool heir_ended = false;
    bool dropped = false;
  };
  using SourceRef = std::shared_ptr<Source>;

  struct Waiting {
    Caller caller;
    /// Null for the end that a lost producer gets.
    ReplyPtr reply;
    std::vector<Literal> items;
    std::optional<Shape> shape;
    /// The one item is a tuple of byte arrays, which are the leaves of `shape`.
    bool raw = false;
    /// Not OK if this ends the stream.
    absl::Status end;

    SourceRef source;
    bool borrows = false;
    int64_t bytes = 0;
    size_t admitted = 0;
    EventRef last_upload;
  };

  // Consecutive entries of the ring that have one source.
  struct Segment {
    SourceRef source;
    /// How many entries the ring had ever been given after its last.
    int64_t end = 0;
  };

  struct Run {
    ClientId owner = kNoClient;
    bool whole_stream = false;
    bool owner_ended = false;
    /// Once it has been stopped, the number of the first source that came too late to be its.
    std::optional<int64_t> first_later_source;
  };

  struct FailedRun {
    RequestId id = 0;
    bool owner_ended = false;
  };

  void Add(Waiting request);
  SourceRef SourceFor(ClientId producer);
  void EndStream();
  void AdmitWaiting();
  /// Nothing if the request must wait, and otherwise its answer.
  std::optional<absl::Status> Admit(Waiting& request);
  absl::StatusOr<bool> PushItem(Waiting& request);
  void Push(InfeedItem entry, int64_t bytes, const SourceRef& source);
  static void Answer(Waiting& request, absl::Status status);
  /// Gives how many requests it has failed.
  int FailWaiting(absl::FunctionRef<bool(const Waiting&)> chosen, const absl::Status& cause);

  // In infeed_runs.cc.
  void Reserve(const SourceRef& source, ClientId heir, bool heir_ended);
  void TrimSegments();
  std::vector<SourceRef> LiveSources();
  void DropLeftovers();
  void DropLeftovers(Source& source);
  void ReportFailure();

  const bool direct_;
  std::deque<Waiting> waiting_;
  int64_t waiting_bytes_ = 0;
  bool draining_ = false;

  /// The stream that new requests add to, and its sources by producer.
  int64_t stream_ = 0;
  std::map<ClientId, SourceRef> open_;
  int64_t sources_made_ = 0;
  std::deque<Segment> segments_;
  std::vector<SourceRef> reserved_;
  std::map<RequestId, Run> runs_;
  /// What the owner of a failed run sent for it may still be on its way, so its new sources are
  /// reserved from the start. That lasts until it closes the stream or another asks for a run.
  std::map<ClientId, FailedRun> failed_owners_;
  std::pair<RequestId, ClientId> last_requested_;

  /// The live clients that have ever added an item.
  std::set<ClientId> producers_;
  /// Why a producer's next request is to be refused.
  std::map<ClientId, absl::Status> refusals_;
  /// The failure of the last run, until another is admitted.
  absl::Status failure_;
};

}  // namespace chorus
