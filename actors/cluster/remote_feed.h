#pragma once

#include <map>
#include <memory>
#include <optional>

#include "chorus/actors/cluster/protocol.h"
#include "chorus/runtime/device/news_queue.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus::cluster {

/// From a RemoteFeed to the actor that has its worker's link.
struct SendToFeed : InternalMessage {
  FeedOrder order;
};

/// How news of a feed in a worker reaches its RemoteFeed, from any thread.
struct FeedInbox {
  /// A status is the worker's health, when that changes.
  using News = std::variant<FeedAnswer, OutfeedItems, OutfeedEnd, absl::Status>;

  NewsQueue<News> news;
  /// The answers to requests whose borrowed memory the link may still read when the feed ends. They
  /// go with the inbox, which outlives the link.
  std::vector<ReplyPtr> last_replies;
};

/// Copies a literal that a worker has sent into the caller's memory, on `copier` if it is large.
/// Then calls `done` there with the view that holds it.
void FillDestination(TaskThread& copier, Literal value, const Literal& destination,
                     std::function<void(absl::StatusOr<Literal>)> done);

/// Stands in for a feed in a worker, and forwards its requests.
class RemoteFeed final : public Feed {
 public:
  RemoteFeed(FeedId id, caf::actor devices, std::shared_ptr<FeedInbox> inbox,
             std::shared_ptr<TaskThread> copier)
      : id_(id),
        devices_(std::move(devices)),
        inbox_(std::move(inbox)),
        copier_(std::move(copier)) {}

  void Connect(std::function<void()> wake) override;
  void Serve(FeedRequest& request, const Caller& caller, ReplyPtr reply) override;
  void Advance() override;
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                  const absl::Status& cause) override;
  void ExpectRun(RequestId run, ClientId owner) override { Send(last_run_ = {run, owner}); }
  void ForgetClient(ClientId client, bool crashed) override;
  void Drain() override { Send(WindDown()); }
  bool Retire() override;
  void Reset(const absl::Status& cause) override;

 private:
  struct Question {
    Caller caller;
    ReplyPtr reply;
    std::optional<Literal> destination;
    /// Set if an OK answer changes the subscriber, and null if to nobody.
    std::optional<OutfeedSink> sink;
    bool borrows = false;
    bool stopped = false;
  };

  void Send(decltype(FeedOrder::content) content) const;
  void Hear(FeedAnswer& answer);
  void Hear(OutfeedItems& items) { Post(sink_, std::move(items)); }
  void Hear(OutfeedEnd& end) { Post(std::exchange(sink_, nullptr), std::move(end)); }
  void Hear(const absl::Status& health);

  const FeedId id_;
  const caf::actor devices_;
  const std::shared_ptr<FeedInbox> inbox_;
  const std::shared_ptr<TaskThread> copier_;
  std::map<uint64_t, Question> questions_;
  uint64_t last_id_ = 0;
  OutfeedSink sink_;
  ClientId subscriber_ = kNoClient;
  absl::Status health_;
  RunExpected last_run_;
  bool retiring_ = false;
};

}  // namespace chorus::cluster
