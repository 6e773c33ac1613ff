#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <map>
#include <set>

#include "chorus/actors/support/reply.h"
#include "chorus/runtime/transfer/replica.h"

namespace chorus {

/// An infeed actor's state: it admits items to the ring as room appears, and starts their upload
/// so that they are on the device before the program asks.
class Infeed {
 public:
  Infeed(Replica& replica, int64_t max_bytes)
      : replica_(replica), channel_(*replica.infeed()), max_waiting_bytes_(16 * max_bytes) {}

  void On(Enqueue& enqueue, const Caller& caller, ReplyPtr reply);
  void On(EnqueueBytes& enqueue, const Caller& caller, ReplyPtr reply);
  void On(Close& close, const Caller& caller, ReplyPtr reply);
  void On(Discard& discard, const Caller& caller, ReplyPtr reply);

  /// Does whatever the program has made possible.
  void Advance();
  /// Fails the waiting requests that `chosen` picks, and gives the earliest deadline of the rest.
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen, const absl::Status& cause);
  /// A producer that `crashed` in the middle of a stream ends it with a failure.
  void ForgetClient(ClientId client, bool crashed);
  /// Refuses new items, and ends the stream for good after those that are waiting.
  void Drain();
  /// Whether no client would miss anything if the feed stopped now, with no program running.
  static bool settled() { return true; }
  /// Fails every request, and drops every item.
  void Reset(const absl::Status& cause);

 private:
  static constexpr size_t kMaxWaiting = 4096;

  struct Waiting {
    Caller caller;
    ReplyPtr reply;
    std::vector<Literal> items;
    std::optional<Shape> shape;
    /// The one item is a tuple of byte arrays, which are the leaves of `shape`.
    bool raw = false;
    /// Not OK if this ends the stream.
    absl::Status end;
    bool borrows = false;
    int64_t bytes = 0;
    size_t admitted = 0;
    EventRef last_upload;
  };

  void Add(Waiting request);
  void AdmitWaiting();
  void ReportFailure();
  /// Nothing if the request must wait, and otherwise its answer.
  std::optional<absl::Status> Admit(Waiting& request);
  absl::StatusOr<bool> Push(Waiting& request);
  void Answer(Waiting& request, absl::Status status);
  void HearComplaints();

  Replica& replica_;
  InfeedChannel& channel_;
  const int64_t max_waiting_bytes_;
  std::deque<Waiting> waiting_;
  int64_t waiting_bytes_ = 0;
  bool draining_ = false;
  /// The live clients that have ever added an item.
  std::set<ClientId> clients_;
  /// Who has added to the current stream.
  std::set<ClientId> producers_;
  /// What to tell the producer of a refused item.
  std::map<ClientId, absl::Status> mismatches_;
  /// The failure of the last program, and the producers who have yet to hear of it.
  InfeedChannel::Complaint failure_;
  std::set<ClientId> uninformed_;
};

}  // namespace chorus
