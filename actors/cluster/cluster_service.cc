// The actors that a cluster's clients talk to. They only pass things on to the Coordinator.

#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>
#include <caf/monitorable_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/coordinator.h"
#include "chorus/actors/cluster/dialer.h"
#include "chorus/actors/support/caf_support.h"
#include "chorus/actors/support/runtime_state.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace cluster {
namespace {

using FeedProtocol =
    detail::InfeedProtocol::With<Grant, Dequeue, DequeueInto, Subscribe, Unsubscribe>;

// Something that was sent to a feed, which still has its sender and awaits its answer.
struct ForFeed : InternalMessage {
  int replica = 0;
  bool infeed = false;
  FeedProtocol::Apply<std::variant> request;
};

// News from the network's threads.
struct News : InternalMessage {
  std::function<void(Coordinator&)> tell;
};

// A feed has no mailbox. What it is sent goes into the service's, so there is one order of all.
class FeedProxy final : public caf::monitorable_actor {
 public:
  FeedProxy(caf::actor_config& config, caf::actor_addr service, int replica, bool infeed)
      : caf::monitorable_actor(config),
        service_(std::move(service)),
        replica_(replica),
        infeed_(infeed) {}

  void enqueue(caf::mailbox_element_ptr element, caf::execution_unit* context) override {
    ForFeed message = {{}, replica_, infeed_};
    const auto service = caf::actor_cast<caf::strong_actor_ptr>(service_);
    if (service == nullptr || !Take(element->content(), message, FeedProtocol()))
      return bounce(element);
    service->enqueue(caf::make_mailbox_element(std::move(element->sender), element->mid,
                                               std::move(element->stages), std::move(message)),
                     context);
  }

 private:
  template <class... Requests>
  static bool Take(const caf::type_erased_tuple& content, ForFeed& message,
                   detail::TypeList<Requests...> /*list*/) {
    return ((content.match_elements<Requests>() &&
             (message.request = content.get_as<Requests>(0), true)) ||
            ...);
  }

  const caf::actor_addr service_;
  const int replica_;
  const bool infeed_;
};

class Listener final : public LinkListener {
 public:
  Listener(caf::actor_addr service, int worker) : service_(std::move(service)), worker_(worker) {}

  absl::Status OnFrame(Frame frame) override {
    ToService message;
    CHORUS_RETURN_IF_ERROR(Decode(frame, message));
    Tell([worker = worker_, message = std::move(message)](Coordinator& coordinator) mutable {
      coordinator.On(worker, message);
    });
    return absl::OkStatus();
  }
  void OnRecalled(uint64_t id) override {
    Tell([worker = worker_, id](Coordinator& coordinator) { coordinator.OnRecalled(worker, id); });
  }
  void OnClosed(const absl::Status& cause) override {
    Tell(
        [worker = worker_, cause](Coordinator& coordinator) { coordinator.OnLost(worker, cause); });
  }

 private:
  void Tell(std::function<void(Coordinator&)> tell) { Post(service_, News{{}, std::move(tell)}); }

  const caf::actor_addr service_;
  const int worker_;
};

using Protocol = detail::ServiceProtocol::With<News, ForFeed, Wakeup>;
using Base = Protocol::Apply<detail::Interface>::base;

class Service final : public Base {
 public:
  // Fills in the feeds of `endpoints`.
  Service(caf::actor_config& config, const RuntimeOptions* options, std::vector<Link> links,
          std::shared_ptr<Dialer> dialer, std::shared_ptr<Worker> copier, Endpoints* endpoints)
      : Base(config), links_(links) {
    for (int replica = 0; replica < options->replicas; ++replica) {
      feeds_.infeeds.push_back(MakeFeed<InfeedActor>(replica, true));
      feeds_.outfeeds.push_back(MakeFeed<OutfeedActor>(replica, false));
    }
    *endpoints = feeds_;
    const auto redial = [dialer = std::move(dialer), self = address()](int worker) {
      dialer->Redial(worker, [=](const Link& link) {
        Post(self, News{{}, [=](Coordinator& to) { to.OnRejoined(worker, link); }});
        link.Listen(std::make_shared<Listener>(self, worker));
      });
    };
    coordinator_.emplace(*options, std::move(links),
                         Coordinator::Hooks{{[this] { return alarm_.now(); },
                                             [this](TimePoint at) { alarm_.Set(at); }},
                                            redial,
                                            std::move(copier)});
  }

  const char* name() const override { return "chorus.cluster"; }

  behavior_type make_behavior() override {
    for (int worker = 0; worker < std::ssize(links_); ++worker)
      links_[worker].Listen(std::make_shared<Listener>(address(), worker));
    set_down_handler([this](caf::down_msg& down) {
      const ClientId client = clients_.Forget(down.source);
      if (client != kNoClient)
        coordinator_->ForgetClient(client,
                                   down.reason && down.reason != caf::exit_reason::unreachable);
      QuitIfFinished();
    });
    return Handlers(this, Protocol());
  }

  void on_exit() override {
    coordinator_.reset();
    for (const caf::strong_actor_ptr& feed : std::exchange(proxies_, {}))
      static_cast<FeedProxy*>(feed->get())->cleanup(caf::exit_reason::user_shutdown, nullptr);
    clients_.Clear();
    feeds_ = {};
  }

  template <class Message>
  void On(Message& message, ReplyPtr reply) {
    const Caller caller = clients_.CallerOf(message);
    Coordinator::Request request = std::move(message);
    coordinator_->On(request, caller, std::move(reply));
    QuitIfFinished();
  }

  void On(HandOver& hand_over, ReplyPtr reply) {
    const ClientId from = clients_.WatchSender();
    coordinator_->HandOver(hand_over.handles, hand_over.programs, from,
                           clients_.Watch(hand_over.to), std::move(reply));
  }

  void On(GetEndpoints& /*message*/, ReplyPtr reply) {
    Endpoints endpoints = feeds_;
    endpoints.service = caf::actor_cast<ServiceActor>(this);
    SendEndpoints(*reply, std::move(endpoints));
  }

  void On(ForFeed& message) {
    std::visit([&](auto& request) { OnFeed(message, request); }, message.request);
  }

  void On(News& news) {
    news.tell(*coordinator_);
    QuitIfFinished();
  }

  void On(Wakeup& /*message*/) {
    if (alarm_.Rang()) coordinator_->OnAlarm();
    QuitIfFinished();
  }

 private:
  template <class Feed>
  Feed MakeFeed(int replica, bool infeed) {
    caf::actor_config config;
    proxies_.push_back(caf::make_actor<FeedProxy, caf::strong_actor_ptr>(
        system().next_actor_id(), system().node(), &system(), config, address(), replica, infeed));
    return caf::actor_cast<Feed>(proxies_.back());
  }

  template <class Request>
  void OnFeed(const ForFeed& to, Request& request) {
    const Caller caller = clients_.CallerOf(request);
    coordinator_->OnFeed(to.replica, to.infeed, std::move(request), caller, TakeReply(*this));
  }
  void OnFeed(const ForFeed& to, DequeueInto& dequeue) {
    coordinator_->OnFeed(to.replica, dequeue, clients_.CallerOf(dequeue), TakeReply(*this));
  }
  void OnFeed(const ForFeed& to, Grant& grant) { coordinator_->OnFeed(to.replica, grant); }
  void OnFeed(const ForFeed& to, Subscribe& subscribe) {
    const OutfeedSink& sink = subscribe.sink;
    if (!sink) return TakeReply(*this)->Fail(InvalidArgument("the subscription has no sink"));
    coordinator_->OnFeed(to.replica,
                         {.client = clients_.Watch(sink.address()),
                          .credits = subscribe.credits,
                          .push = [sink](OutfeedItems items) { Post(sink, std::move(items)); },
                          .end = [sink](OutfeedEnd end) { Post(sink, std::move(end)); }},
                         TakeReply(*this));
  }

  void QuitIfFinished() {
    if (coordinator_->finished()) quit();
  }

  const std::vector<Link> links_;
  Endpoints feeds_;
  std::vector<caf::strong_actor_ptr> proxies_;
  ClientWatch clients_{*this};
  Alarm alarm_{*this};
  std::optional<Coordinator> coordinator_;
};

class NetworkCluster final : public Cluster {
  absl::Status Start(const RuntimeOptions& options, detail::RuntimeState& state) override {
    CHORUS_RETURN_IF_ERROR(Validate(options));
    CHORUS_ASSIGN_OR_RETURN(const std::shared_ptr<Dialer> dialer, Dialer::Create(options));
    absl::StatusOr<std::vector<Link>> links = dialer->DialAll();
    if (!links.ok()) {
      dialer->Stop();
      return links.status();
    }
    const std::shared_ptr<Worker> copier = MakeThreadWorker("copier");
    const ServiceActor service =
        state.system->spawn<Service>(&options, *std::move(links), dialer, copier, &state.endpoints);
    state.endpoints.service = service;
    state.stop = [dialer, copier] {
      dialer->Stop();
      copier->Stop();
    };
    return absl::OkStatus();
  }
};

}  // namespace
}  // namespace cluster

std::shared_ptr<Cluster> MakeCluster() { return std::make_shared<cluster::NetworkCluster>(); }

}  // namespace chorus
