#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <functional>
#include <optional>

#include "chorus/actors/support/reply.h"
#include "chorus/runtime/transfer/replica.h"

namespace chorus {

/// An outfeed actor's state: it hands the ring's items, and the ends of streams, to the requests
/// that wait for them or to a subscriber.
class Outfeed {
 public:
  /// A Subscribe, with its sink as callbacks.
  struct Subscriber {
    ClientId client = kNoClient;
    int64_t credits = 0;
    std::function<void(OutfeedItems)> push;
    std::function<void(OutfeedEnd)> end;
  };

  explicit Outfeed(Replica& replica) : replica_(replica), channel_(*replica.outfeed()) {}

  void On(Dequeue& dequeue, const Caller& caller, ReplyPtr reply);
  void On(DequeueInto& dequeue, const Caller& caller, ReplyPtr reply);
  void On(Subscriber& subscriber, ReplyPtr reply);
  void On(Unsubscribe& unsubscribe, const Caller& caller, ReplyPtr reply);
  void On(Close& close, const Caller& caller, ReplyPtr reply);
  void On(Discard& discard, const Caller& caller, ReplyPtr reply);
  void On(const Grant& grant);

  /// These are as for Infeed.
  void Advance();
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen, const absl::Status& cause);
  void ForgetClient(ClientId client, bool crashed);
  void Drain() {}
  bool settled() const { return channel_.ring.empty() || (waiting_.empty() && !subscriber_); }
  void Reset(const absl::Status& cause);

 private:
  static constexpr size_t kMaxWaiting = 4096;

  struct Waiting {
    Caller caller;
    ReplyPtr reply;
    int64_t max_items = 1;
    std::optional<Shape> shape;
    std::optional<Literal> destination;
  };

  void Add(Waiting request);
  void CollectEnds();
  void ForgetStaleFailures();
  /// Whether something was served.
  bool ServeNext();
  void ServeEnd(const absl::Status& status);
  void ServeItems(int64_t available);
  void Fill(Waiting request, Literal value);
  std::vector<Literal> Take(int64_t count, const std::optional<Shape>& shape);
  void DropItems();

  Replica& replica_;
  OutfeedChannel& channel_;
  std::deque<Waiting> waiting_;
  std::optional<Subscriber> subscriber_;
  std::deque<OutfeedChannel::End> ends_;
  EventRef watched_download_;
};

}  // namespace chorus
