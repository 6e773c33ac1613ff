#include "chorus/actors/feeds/feed_actor.h"

#include <caf/actor_system.hpp>
#include <deque>

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/actors/support/scheduler.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

struct CaughtUp : InternalMessage {};

// Whatever the answer, the feed goes on.
class CatchUpReply final : public Reply {
 public:
  explicit CatchUpReply(caf::actor_addr feed) : feed_(std::move(feed)) {}
  ~CatchUpReply() override { Post(feed_, CaughtUp()); }
  void Send(ReplyValue /*value*/) override {}
  void Fail(const absl::Status& /*error*/) override {}

 private:
  const caf::actor_addr feed_;
};

// Requests come straight from clients, but news of runs goes by way of the service, the tracker and
// the device. A request could therefore overtake the start or the stop of a run that its sender
// already knows of, and meet another client's items. So after any sign of such news, the next
// request waits, with everything behind it, until the feed has caught up.
class FeedActor final : public RuntimeActor {
 public:
  FeedActor(caf::actor_config& actor, FeedConfig config, std::shared_ptr<Feed> feed)
      : RuntimeActor(actor), config_(std::move(config)), feed_(std::move(feed)) {
    feed_->Connect(Waker(address()));
  }

  const char* name() const override { return infeed() ? "chorus.infeed" : "chorus.outfeed"; }

  caf::behavior make_behavior() override {
    set_down_handler([this](caf::down_msg& down) { Take(clients_.Forget(down)); });
    return Handlers(
        this, detail::TypeList<Enqueue, Dequeue, Wakeup, Grant, FeedCall, EnqueueBytes, Close,
                               Discard, DequeueInto, Subscribe, Unsubscribe, CaughtUp, RunRequested,
                               StopWaiting, ClientEnded, DrainFeed, RetireFeed, Attach>());
  }

  void on_exit() override {
    if (feed_ != nullptr) feed_->Reset(CancelledByShutdown());
    for (const Mail& mail : std::exchange(held_, {})) {
      const auto* call = std::get_if<Call>(&mail);
      if (call != nullptr && call->reply != nullptr) call->reply->Fail(CancelledByShutdown());
    }
    feed_.reset();
    clients_.Clear();
    config_.tracer.reset();
  }

  template <class Request>
  void On(Request& request, ReplyPtr reply) {
    const Caller caller = CallerOf(request, clients_.WatchSender(), alarm_);
    Take(Call{caller, std::move(request), std::move(reply)});
  }
  void On(Subscribe& subscribe, ReplyPtr reply) {
    if (!subscribe.sink) return reply->Fail(InvalidArgument("the subscription has no sink"));
    const ClientId client = clients_.Watch(subscribe.sink.address());
    Take(Call{{client}, Subscriber{client, subscribe.sink, subscribe.credits}, std::move(reply)});
  }
  void On(Grant& grant) { Take(Call{.request = grant}); }
  void On(FeedCall& call) {
    const Caller caller = std::visit(
        [&](const auto& request) { return CallerOf(request, call.client, alarm_); }, call.request);
    Take(Call{caller, std::move(call.request), std::move(call.reply)});
  }

  void On(Attach& attach) { service_ = attach.service.address(); }
  void On(RunRequested& requested) {
    clients_.Watch(std::exchange(requested.address.value, nullptr));
    Take(std::move(requested));
  }
  template <class Notice>
  void On(Notice& notice) {
    Take(std::move(notice));
  }

  void On(CaughtUp& /*message*/) {
    catching_up_ = false;
    while (!held_.empty() && Act(held_.front())) held_.pop_front();
    RetireIfSettled();
  }

  void On(Wakeup& /*message*/) {
    YieldBeforeSleeping();
    const bool rang = alarm_.Rang();
    alarm_.Set(feed_->Observe(alarm_.now()));
    Advance();
    if (rang) {
      alarm_.Set(feed_->Abort(
          [now = alarm_.now()](const Caller& caller) { return caller.deadline <= now; },
          DeadlineExceeded("the timeout passed while waiting for the ", Noun(), " of replica ",
                           config_.replica)));
      Advance();
    }
    RetireIfSettled();
  }

 private:
  struct Call {
    Caller caller;
    FeedRequest request;
    ReplyPtr reply;
  };
  using Mail = std::variant<Call, RunRequested, StopWaiting, ClientEnded, DrainFeed, RetireFeed>;

  bool infeed() const { return config_.kind == FeedKind::kInfeed; }
  const char* Noun() const { return infeed() ? "infeed" : "outfeed"; }

  void Take(Mail mail) {
    if (!Act(mail)) held_.push_back(std::move(mail));
    RetireIfSettled();
  }

  // False if the mail must be offered again once the feed has caught up.
  bool Act(Mail& mail) {
    if (catching_up_) return false;
    if (auto* call = std::get_if<Call>(&mail)) {
      if (service_ && std::exchange(behind_, false)) {
        catching_up_ = true;
        Post(service_, CatchUp{{}, config_.replica, std::make_shared<CatchUpReply>(address())});
        return false;
      }
      alarm_.Set(call->caller.deadline);
      Traced([&] { feed_->Serve(call->request, call->caller, std::move(call->reply)); });
      return true;
    }
    if (const auto* stop = std::get_if<StopWaiting>(&mail)) {
      feed_->Abort([&](const Caller& caller) { return stop->selector.Matches(caller); },
                   stop->cause);
    } else if (const auto* ended = std::get_if<ClientEnded>(&mail)) {
      if (ended->client != kNoClient) feed_->ForgetClient(ended->client, ended->crashed);
    } else if (const auto* requested = std::get_if<RunRequested>(&mail)) {
      feed_->ExpectRun(requested->run, requested->owner);
    } else if (std::holds_alternative<DrainFeed>(mail)) {
      feed_->Drain();
    }
    retiring_ |= std::holds_alternative<RetireFeed>(mail);
    behind_ = true;
    Advance();
    return true;
  }

  // On host devices an item needs no transfer, so this is all that a trace shows of its way.
  void Traced(absl::FunctionRef<void()> work) {
    if (config_.tracer == nullptr || !config_.tracer->enabled()) return work();
    const int64_t start = Tracer::Now();
    work();
    config_.tracer->Add({Cat(Noun(), " actor ", config_.replica), "feed",
                         infeed() ? "admit items" : "deliver items", start, Tracer::Now()});
  }

  void Advance() {
    Traced([&] { feed_->Advance(); });
  }

  void RetireIfSettled() {
    if (retiring_ && held_.empty() && feed_->Retire()) quit();
  }

  FeedConfig config_;
  std::shared_ptr<Feed> feed_;
  caf::actor_addr service_;
  ClientWatch clients_{*this};
  Alarm alarm_{*this};
  bool behind_ = false;
  bool catching_up_ = false;
  std::deque<Mail> held_;
  bool retiring_ = false;
};

}  // namespace

caf::actor SpawnFeed(caf::actor_system& system, FeedConfig config, std::shared_ptr<Feed> feed) {
  return system.spawn<FeedActor>(std::move(config), std::move(feed));
}

}  // namespace chorus
