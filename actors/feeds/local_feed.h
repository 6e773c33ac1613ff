#pragma once

#include <algorithm>
#include <memory>

#include "chorus/actors/feeds/feed.h"
#include "chorus/actors/feeds/wake_coalescer.h"
#include "chorus/actors/support/replicas.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/feed_channel.h"

namespace chorus {

/// What an infeed and an outfeed in front of a ring have in common. `Self` has Hear() for each kind
/// of news, and On() for each request that it takes.
template <class Self, class Item>
class LocalFeed : public Feed {
 public:
  void Connect(std::function<void()> wake) final {
    channel_.ring_bell.Connect(coalescer_.Filter(wake));
    channel_.news.Connect(std::move(wake));
  }

  void Serve(FeedRequest& request, const Caller& caller, ReplyPtr reply) final {
    HearNews();
    if (!health_.ok() && reply != nullptr) return reply->Fail(DeviceUnavailable(replica_, health_));
    std::visit(
        [&](auto& content) {
          if constexpr (requires { self().On(content, caller, std::move(reply)); }) {
            self().On(content, caller, std::move(reply));
          } else if (reply != nullptr) {
            reply->Fail(InvalidArgument("the request is for the other feed"));
          }
        },
        request);
  }

  TimePoint Observe(TimePoint now) final {
    HearNews();
    const bool infeed = std::is_same_v<Item, InfeedItem>;
    return coalescer_.Observe(now, infeed ? channel_.ring.popped() : channel_.ring.pushed(),
                              Slack());
  }

 protected:
  static constexpr size_t kMaxWaiting = 4096;

  LocalFeed(int replica, std::shared_ptr<FeedChannels> channels, FeedChannel<Item>& channel,
            caf::actor device)
      : replica_(replica),
        channels_(std::move(channels)),
        channel_(channel),
        device_(std::move(device)) {}

  void HearNews() {
    channel_.news.Drain([&](FeedNews& news) {
      if (const auto* started = std::get_if<RunStarted>(&news)) running_ = started->run;
      if (const auto* lost = std::get_if<DeviceLost>(&news); lost != nullptr && lost->for_good)
        health_ = lost->cause;
      std::visit([&](auto& content) { self().Hear(content); }, news);
      if (const auto* ended = std::get_if<RunEnded>(&news);
          ended != nullptr && running_ == ended->run)
        running_.reset();
      if (std::is_same_v<Item, InfeedItem> && FeedChannels::IsFailure(news)) {
        --channels_->unheard_failures;
        Wake(&channel_.ring);
      }
    });
  }

  const int replica_;
  const std::shared_ptr<FeedChannels> channels_;
  FeedChannel<Item>& channel_;
  const caf::actor device_;
  /// The run that has started and not ended, if any.
  std::optional<RequestId> running_;

 private:
  Self& self() { return static_cast<Self&>(*this); }

  // How many items the running program can get through before it needs either feed's actor.
  int64_t Slack() const {
    if (!running_) return 0;
    const FeedRing<OutfeedItem>& outfeed = channels_->outfeed.ring;
    const int64_t queued = outfeed.size();
    const int64_t item_bytes = std::max<int64_t>(outfeed.bytes() / std::max<int64_t>(queued, 1), 1);
    const int64_t capacity = std::min(outfeed.max_items(), outfeed.max_bytes() / item_bytes);
    return std::min(channels_->infeed.ring.size(), capacity - queued);
  }

  WakeCoalescer coalescer_;
  absl::Status health_;
};

}  // namespace chorus
