#include "chorus/actors/pipelines/pipeline_actor.h"

#include <algorithm>
#include <caf/actor_system.hpp>

#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// A stage's next step waits on the device while the one before it runs, so the device never waits
// for this actor. More would only keep items from the other stages that read the same feed.
constexpr int64_t kStepsUnderWay = 2;

class Pipelines final : public RuntimeActor {
 public:
  Pipelines(caf::actor_config& config, int64_t max_unfinished, caf::actor_addr service,
            caf::actor_addr tracker)
      : RuntimeActor(config),
        service_(std::move(service)),
        max_unfinished_(max_unfinished),
        tracker_(std::in_place, address(), std::move(tracker)) {}

  const char* name() const override { return "chorus.pipelines"; }

  caf::behavior make_behavior() override {
    return Handlers(this, detail::TypeList<TrackerAnswer, ToPipelines>());
  }

  void on_exit() override {
    stages_.clear();
    feeds_.clear();
    tracker_.reset();
  }

  void On(TrackerAnswer& answer) { tracker_->On(answer); }
  void On(ToPipelines& message) {
    std::visit([&](auto& content) { Take(content, message.pending); }, message.content);
  }

 private:
  std::shared_ptr<OpenedFeed> Find(FeedId id) const {
    return id.id != 0 ? feeds_.at(id.id) : nullptr;
  }

  // Null, with the request refused, if too many are waiting there.
  OpenedFeed* FindToWait(FeedId id, const PendingRequest& pending) const {
    OpenedFeed* const feed = Find(id).get();
    if (feed->waiting() < max_unfinished_) return feed;
    pending.reply->Fail(ResourceExhausted(max_unfinished_, " requests are waiting on feed ", id.id,
                                          ", which is max_unfinished_requests"));
    return nullptr;
  }

  void Take(WriteFeed& write, PendingRequest& pending) {
    if (OpenedFeed* feed = FindToWait(write.feed, pending))
      feed->Write(std::move(write.items), std::move(pending));
  }
  void Take(ReadFeed& read, PendingRequest& pending) {
    if (OpenedFeed* feed = FindToWait(read.feed, pending))
      feed->Read(read.max_items, std::move(pending));
  }
  void Take(NewFeed& feed, PendingRequest& pending) {
    feeds_[feed.id.id] = std::make_shared<OpenedFeed>(feed.id, std::move(feed.options), *tracker_);
    pending.reply->Send(feed.id);
  }
  void Take(CloseFeed& close, PendingRequest& pending) {
    Find(close.feed)->End(close.status);
    pending.reply->Send(Done());
  }
  void Take(ReleaseFeed& release, PendingRequest& pending) {
    Find(release.feed)->Release();
    if (pending.reply != nullptr) pending.reply->Send(Done());
  }

  void Take(StageRequest& request, PendingRequest& pending) {
    const std::shared_ptr<OpenedFeed> input = Find(request.input);
    const std::shared_ptr<OpenedFeed> output = Find(request.output);
    stages_.emplace_back(std::move(request), std::move(pending), input, output, *tracker_,
                         std::min(kStepsUnderWay, max_unfinished_));
  }

  void Take(Survey& survey, PendingRequest& pending) {
    Advance();
    survey.feeds = std::ssize(feeds_);
    survey.unfinished_elsewhere += std::ssize(stages_);
    for (const auto& [id, feed] : feeds_) survey.unfinished_elsewhere += feed->waiting();
    tracker_->Forward({{}, pending.caller, std::move(pending.reply), survey});
  }

  void Take(Reassign& reassign, PendingRequest& pending) {
    const ClientId from = pending.caller.client;
    if (from == kNoClient) return;
    for (const auto& [id, feed] : feeds_) feed->Reassign(from, reassign.to);
    for (Stage& stage : stages_) {
      if (stage.caller().client == from) stage.caller().client = reassign.to;
    }
  }

  void Take(Stop& stop, PendingRequest& /*pending*/) {
    for (const auto& [id, feed] : feeds_) feed->StopWaiting(stop.selector, stop.cause);
    StopStages(stop.selector, stop.cause);
  }

  void Take(ClientEnded& ended, PendingRequest& /*pending*/) {
    for (const auto& [id, feed] : feeds_) feed->ForgetClient(ended);
    const Stop stop = {
        {Selector::kClient, ended.client}, CancelledWithClient(), /*owner_ended=*/true};
    StopStages(stop.selector, stop.cause);
    // A stage may have given the client its results after the tracker heard of the client's end.
    tracker_->Tell(stop);
  }

  void Take(Drain& /*drain*/, PendingRequest& /*pending*/) {
    draining_ = true;
    for (const auto& [id, feed] : feeds_) feed->Drain();
  }

  void StopStages(const Selector& selector, const absl::Status& cause) {
    for (Stage& stage : stages_) {
      if (selector.Matches(stage.caller())) stage.Stop(cause);
    }
  }

  // Gives the next item to the stage that has the fewest, and among those to the one that has
  // waited longest.
  bool BeginStep() {
    auto best = stages_.end();
    for (auto stage = stages_.begin(); stage != stages_.end(); ++stage) {
      if (stage->CanStep() &&
          (best == stages_.end() || stage->steps_under_way() < best->steps_under_way()))
        best = stage;
    }
    if (best == stages_.end()) return false;
    best->BeginStep();
    stages_.splice(stages_.end(), stages_, best);
    return true;
  }

  void Advance() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (Stage& stage : stages_) moved |= stage.Advance();
      for (const auto& [id, feed] : feeds_) moved |= feed->Advance();
      while (BeginStep()) moved = true;
    }
    stages_.remove_if(std::mem_fn(&Stage::finished));
    std::erase_if(feeds_, [](const auto& entry) { return entry.second->unused(); });
  }

  void AfterMessages() override {
    Advance();
    if (!draining_ || !stages_.empty() ||
        !std::ranges::all_of(feeds_, [](const auto& entry) { return entry.second->drained(); })) {
      return;
    }
    draining_ = false;
    Post(service_, PipelinesIdle());
  }

  const caf::actor_addr service_;
  const int64_t max_unfinished_;
  std::optional<TrackerLink> tracker_;
  std::map<uint64_t, std::shared_ptr<OpenedFeed>> feeds_;
  std::list<Stage> stages_;
  bool draining_ = false;
};

}  // namespace

caf::actor SpawnPipelines(caf::actor_system& system, const RuntimeOptions& options,
                          caf::actor_addr service, caf::actor_addr tracker) {
  return system.spawn<Pipelines>(options.max_unfinished_requests, std::move(service),
                                 std::move(tracker));
}

}  // namespace chorus
