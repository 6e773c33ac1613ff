#include "chorus/actors/feeds/feed_actors.h"

#include <caf/typed_event_based_actor.hpp>

#include "chorus/actors/feeds/infeed.h"
#include "chorus/actors/feeds/moderator.h"
#include "chorus/actors/feeds/outfeed.h"
#include "chorus/actors/support/fleet.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

template <class Protocol>
using WithInternals = typename Protocol::template With<Wakeup, CancelWaiting, DrainFeed, RetireFeed,
                                                       ResetFeed, VisitFeed>;
template <class Protocol>
using BaseFor = typename WithInternals<Protocol>::template Apply<detail::Interface>::base;

// The actor around an Infeed or an Outfeed, which adds deadlines and watches clients.
template <class Feed, class Protocol>
class FeedActor final : public BaseFor<Protocol> {
  static constexpr bool kInfeed = std::is_same_v<Feed, Infeed>;

 public:
  FeedActor(caf::actor_config& config, std::shared_ptr<Fleet> fleet, int replica)
      : BaseFor<Protocol>(config), fleet_(std::move(fleet)), replica_(*fleet_->replicas[replica]) {
    if constexpr (kInfeed) {
      feed_.emplace(replica_, fleet_->options.feed_bytes);
      replica_.infeed()->doorbell.Connect(moderator_.Filter(Waker(this->address())));
    } else {
      feed_.emplace(replica_);
      replica_.outfeed()->doorbell.Connect(moderator_.Filter(Waker(this->address())));
    }
  }

  const char* name() const override { return kInfeed ? "chorus.infeed" : "chorus.outfeed"; }

  typename BaseFor<Protocol>::behavior_type make_behavior() override {
    this->set_down_handler([this](caf::down_msg& down) {
      const bool crashed = down.reason && down.reason != caf::exit_reason::unreachable;
      feed_->ForgetClient(clients_.Forget(down.source), crashed);
      Advance();
    });
    return Handlers(this, WithInternals<Protocol>());
  }

  void on_exit() override {
    if (feed_) feed_->Reset(CancelledByShutdown());
    feed_.reset();
    clients_.Clear();
    fleet_.reset();
  }

  template <class Request>
  void On(Request& request, ReplyPtr reply) {
    if (const absl::Status health = CheckHealth(); !health.ok()) {
      return reply->Fail(
          Unavailable("the device of replica ", replica_.number(), " is lost: ", health.message()));
    }
    if constexpr (std::is_same_v<Request, Subscribe>) {
      if (!request.sink) return reply->Fail(InvalidArgument("the subscription has no sink"));
      Outfeed::Subscriber subscriber = {
          .client = clients_.Watch(request.sink.address()),
          .credits = request.credits,
          .push = [to = request.sink](OutfeedItems items) { Post(to, std::move(items)); },
          .end = [to = request.sink](OutfeedEnd end) { Post(to, std::move(end)); }};
      feed_->On(subscriber, std::move(reply));
    } else {
      const Caller caller = clients_.CallerOf(request);
      alarm_.Set(caller.deadline);
      Traced([&] { feed_->On(request, caller, std::move(reply)); });
    }
    RetireIfSettled();
  }

  void On(Grant& grant)
    requires std::is_same_v<Feed, Outfeed>
  {
    feed_->On(grant);
    RetireIfSettled();
  }

  void On(Wakeup& /*message*/) {
    CheckHealth().IgnoreError();
    const bool rang = alarm_.Rang();
    alarm_.Set(moderator_.Observe(
        alarm_.now(),
        kInfeed ? replica_.infeed()->ring.popped() : replica_.outfeed()->ring.pushed(), Slack()));
    Advance();
    if (!rang) return;
    alarm_.Set(feed_->Abort(
        [now = alarm_.now()](const Caller& caller) { return caller.deadline <= now; },
        DeadlineExceeded("the timeout passed while waiting for the ",
                         kInfeed ? "infeed" : "outfeed", " of replica ", replica_.number())));
    Advance();
  }

  void On(CancelWaiting& message) {
    feed_->Abort(
        [&](const Caller& caller) { return caller.MatchedBy(message.cancel, message.sender); },
        CancelledOnRequest());
    Advance();
  }

  void On(DrainFeed& /*message*/) {
    feed_->Drain();
    Advance();
  }

  void On(RetireFeed& /*message*/) {
    retiring_ = true;
    Advance();
  }

  void On(ResetFeed& message) { feed_->Reset(message.cause); }

  void On(VisitFeed& message) {
    message.visit(&*feed_);
    RetireIfSettled();
  }

 private:
  // A feed's own transfer may be the first to meet a loss, which the service must hear of.
  absl::Status CheckHealth() const {
    absl::Status health = replica_.executor()->health();
    if (!health.ok() && fleet_->progress->on_failure) fleet_->progress->on_failure();
    return health;
  }

  // On host devices an item needs no transfer, so this is all that a trace shows of its way.
  void Traced(absl::FunctionRef<void()> work) {
    Tracer& tracer = *fleet_->tracer;
    if (!tracer.enabled()) return work();
    const int64_t start = Tracer::Now();
    work();
    tracer.Add({Cat(kInfeed ? "infeed" : "outfeed", " actor ", replica_.number()), "feed",
                kInfeed ? "admit items" : "deliver items", start, Tracer::Now()});
  }

  void Advance() {
    Traced([&] { feed_->Advance(); });
    RetireIfSettled();
  }

  // How many items one running program can get through before it needs either feed's actor.
  int64_t Slack() {
    const InfeedChannel& infeed = *replica_.infeed();
    const FeedRing<OutfeedItem>& outfeed = replica_.outfeed()->ring;
    const int64_t ended = infeed.runs_ended;
    if (std::exchange(runs_ended_, ended) != ended || infeed.runs_admitted == ended) return 0;
    const int64_t queued = outfeed.size();
    const int64_t item_bytes = std::max<int64_t>(outfeed.bytes() / std::max<int64_t>(queued, 1), 1);
    const int64_t capacity =
        std::min(fleet_->options.feed_items, fleet_->options.feed_bytes / item_bytes);
    return std::min(infeed.ring.size(), capacity - queued);
  }

  void RetireIfSettled() {
    if (retiring_ && feed_->settled()) this->quit();
  }

  std::shared_ptr<Fleet> fleet_;
  Replica& replica_;
  std::optional<Feed> feed_;
  ClientWatch clients_{*this};
  Alarm alarm_{*this};
  Moderator moderator_;
  int64_t runs_ended_ = 0;
  bool retiring_ = false;
};

}  // namespace

InfeedActor SpawnInfeed(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet,
                        int replica) {
  return system.spawn<FeedActor<Infeed, detail::InfeedProtocol>>(fleet, replica);
}

OutfeedActor SpawnOutfeed(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet,
                          int replica) {
  return system.spawn<FeedActor<Outfeed, detail::OutfeedProtocol>>(fleet, replica);
}

}  // namespace chorus
