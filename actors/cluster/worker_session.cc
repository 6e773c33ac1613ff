#include "chorus/actors/cluster/worker_session.h"

#include <caf/actor_system.hpp>

#include "chorus/actors/device/worker_collectives.h"
#include "chorus/actors/support/options_check.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/collective/session_slot.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::cluster {
namespace {

// The session's own commands are numbered far from the application's.
constexpr RequestId kFirstProbe = RequestId{1} << 62;

struct Outgoing : InternalMessage {
  int lane = 0;
  ToService message;
};

// Answers go through the session, as pushed items do, so that the two keep their order.
class FeedReply final : public Reply {
 public:
  FeedReply(caf::actor_addr session, FeedAddress feed, uint64_t id)
      : session_(std::move(session)), feed_(feed), id_(id) {}
  ~FeedReply() override { Fail(RuntimeStopped()); }

  void Send(ReplyValue value) override {
    auto* const read = std::get_if<Items>(&value);
    Answer({id_, absl::OkStatus(), read != nullptr ? std::move(read->items) : Items().items});
  }
  void Fail(const absl::Status& error) override { Answer({id_, error}); }

 private:
  void Answer(FeedAnswer answer) {
    Post(std::exchange(session_, nullptr),
         Outgoing{{}, Link::LaneOf(feed_), FeedReport{feed_, std::move(answer)}});
  }

  caf::actor_addr session_;
  const FeedAddress feed_;
  const uint64_t id_;
};

// Joins one application's link to the devices, feeds and loader that it has in this worker.
class Session final : public RuntimeActor {
 public:
  Session(caf::actor_config& config, const Hello& hello, Deployment deployment,
          std::shared_ptr<Peers> peers, std::function<void(const std::string&)> warn)
      : RuntimeActor(config),
        share_{hello.worker, hello.workers},
        replicas_(hello.replicas),
        deployment_(std::move(deployment)),
        peers_(std::move(peers)),
        warn_(std::move(warn)) {}

  const char* name() const override { return "chorus.session"; }

  caf::behavior make_behavior() override {
    const auto self = caf::actor_cast<caf::actor>(this);
    Post(deployment_.loaders[0], Attach{{}, self});
    for (const ReplicaActors& replica : deployment_.replicas) {
      Post(replica.infeed, Attach{{}, self});
      Post(replica.outfeed, Attach{{}, self});
      Post(replica.device, ReportTo{{}, self});
      monitor(replica.device);
    }
    // The devices' collectives need Poll() until they have ended.
    set_down_handler([this](caf::down_msg& /*message*/) {
      Close(Unavailable("a device has ended"));
      if (++ended_ == deployment_.replicas.size()) quit();
    });
    return Handlers(this, detail::TypeList<LinkEvent, FromDevice, Outgoing, Wakeup, OutfeedItems,
                                           OutfeedEnd, CatchUp, Loaded>());
  }

  void on_exit() override {
    Close(Unavailable("the worker has stopped serving this runtime"));
    deployment_ = {};
    peers_ = nullptr;
    launches_.clear();
  }

  // The first event says that the welcome has been written.
  void On(LinkEvent& event) {
    if (closed_) return;
    if (!link_) link_.emplace(event.call, address());
    const absl::Status status = link_->Take(event, [&](const Frame& frame) -> absl::Status {
      CHORUS_ASSIGN_OR_RETURN(ToWorker message, Decode<ToWorker>(frame));
      const bool sound = std::visit([&](auto& content) { return Take(content); }, message);
      return sound ? absl::OkStatus()
                   : InvalidArgument("malformed message: it names what is not here");
    });
    // An application that has merely gone is no news.
    if (!status.ok() && !absl::IsUnavailable(status))
      warn_(Cat("dropped an application: ", status.message()));
    if (!status.ok()) Close(status);
  }

  void On(FromDevice& message) {
    command::Report& report = message.report;
    for (command::Completion& completion : std::exchange(report.completions, {})) {
      if (probes_.erase(completion.request) > 0) continue;
      const auto launch = launches_.find(completion.request);
      if (launch != launches_.end() && --launch->second.unfinished <= 0) launches_.erase(launch);
      if (auto* trace = std::get_if<std::shared_ptr<Trace>>(&completion.result))
        (*trace)->Shift(-Tracer::Now());
      const auto* payload = std::get_if<std::shared_ptr<command::Payload>>(&completion.result);
      if (payload != nullptr && (*payload)->loan.value != nullptr && link_)
        loans_[completion.request] = {*payload};
      if (payload != nullptr && Link::IsLarge(*payload)) {
        Send(Link::kBulkLane,
             command::Report{.replica = report.replica, .completions = {completion}});
      } else {
        report.completions.push_back(std::move(completion));
      }
    }
    if (report.health || !report.ready.empty() || !report.completions.empty())
      Send(Link::kCommandLane, std::move(report));
  }

  void On(Outgoing& outgoing) {
    auto* const message = std::get_if<PeerMessage>(&outgoing.message);
    if (message == nullptr || !Take(*message)) Send(outgoing.lane, outgoing.message);
  }
  template <class Pushed>
  void On(Pushed& pushed) {
    const FeedAddress feed = {pushed.replica, FeedKind::kOutfeed};
    Send(Link::LaneOf(feed), FeedReport{feed, std::move(pushed)});
  }
  void On(Loaded& loaded) { Send(Link::kCommandLane, std::move(loaded)); }
  void On(CatchUp& catch_up) {
    probes_[++last_probe_] = std::move(catch_up.reply);
    Order(catch_up.replica, std::make_shared<command::Command>(command::Command{last_probe_}));
  }
  void On(Wakeup& /*message*/) {
    if (!alarm_.Rang()) return;
    polling_ = false;
    peers_->Poll();
  }

 private:
  // An execution that some of this worker's devices have not completed.
  struct Launch {
    std::shared_ptr<SessionSlot> session = std::make_shared<SessionSlot>();
    uint64_t order = 0;
    int unfinished = 0;
  };
  // A loan cannot cross the network, so it waits here for the devices that are to copy from it.
  struct WaitingLoan {
    std::shared_ptr<command::Payload> payload;
    int given = 0;
  };

  void AfterMessages() override {
    if (link_) link_->Flush();
    if (peers_ != nullptr && (closed_ || !launches_.empty()) && !std::exchange(polling_, true))
      alarm_.Set(alarm_.now() + Peers::kPollInterval);
  }

  void Close(const absl::Status& cause) {
    if (std::exchange(closed_, true)) return;
    if (link_) link_->call().Close(cause);
    link_.reset();
    loans_.clear();
    Dismiss(deployment_.loaders[0]);
    for (const ReplicaActors& replica : deployment_.replicas) {
      for (const caf::actor& actor : {replica.infeed, replica.outfeed, replica.device})
        Dismiss(actor);
    }
  }

  void Send(int lane, const ToService& message) {
    if (link_) link_->Send(lane, Encode(message));
  }
  bool IsHere(int replica) const {
    return replica >= 0 && replica < replicas_ && share_.Has(replica);
  }
  const ReplicaActors& ActorsOf(int replica) const {
    return deployment_.replicas[share_.IndexOf(replica)];
  }
  void Order(int replica, command::Order order) const {
    Post(ActorsOf(replica).device,
         ToDevice{{}, {.replica = replica, .orders = {std::move(order)}}});
  }

  // Each gives whether the message is sound.
  bool Take(Heartbeat& heartbeat) {
    Send(Link::kCommandLane, heartbeat);
    return true;
  }
  template <class ForLoader>
  bool Take(ForLoader& message) {
    Post(deployment_.loaders[0], std::move(message));
    return true;
  }

  bool Take(command::Orders& orders) {
    if (!IsHere(orders.replica)) return false;
    for (command::Order& order : orders.orders) {
      if (auto* command = std::get_if<command::CommandPtr>(&order)) {
        if (auto* launch = std::get_if<command::Launch>(&(*command)->operation))
          Join((*command)->request, *launch);
      } else if (auto* proceed = std::get_if<command::Proceed>(&order)) {
        const auto loan = loans_.find(proceed->request);
        if (loan == loans_.end()) continue;
        proceed->payload = loan->second.payload;
        if (++loan->second.given >= proceed->receivers) loans_.erase(loan);
      }
    }
    const caf::actor& device = ActorsOf(orders.replica).device;
    Post(device, ToDevice{{}, std::move(orders)});
    return true;
  }

  // Gives the devices of one execution the same session.
  void Join(RequestId request, command::Launch& launch) {
    const auto [entry, is_new] = launches_.try_emplace(request);
    launch.session.value = entry->second.session;
    if (!is_new) return;
    entry->second.order = launch.order;
    entry->second.unfinished = launch.replicas.empty() ? share_.CountOf(replicas_) : 0;
    for (const int replica : launch.replicas) entry->second.unfinished += IsHere(replica) ? 1 : 0;
  }

  bool Take(PeerMessage& message) {
    if (peers_ == nullptr || !IsHere(message.to) || message.from < 0 || message.from >= replicas_)
      return false;
    if (message.verdict.ok()) {
      peers_->Deliver(std::move(message), alarm_.now());
      return true;
    }
    for (const auto& [request, launch] : launches_) {
      if (launch.order == message.launch)
        Order(message.to, command::Abort{request, message.verdict});
    }
    return true;
  }

  bool Take(FeedOrder& order) {
    if (!IsHere(order.feed.replica) || order.feed.kind > FeedKind::kOutfeed) return false;
    const ReplicaActors& replica = ActorsOf(order.feed.replica);
    const caf::actor& feed =
        order.feed.kind == FeedKind::kInfeed ? replica.infeed : replica.outfeed;
    const auto* stop = std::get_if<StopWaiting>(&order.content);
    if (stop != nullptr && stop->cause.ok()) return false;
    std::visit([&](auto& content) { Post(feed, MailFor(order.feed, content)); }, order.content);
    return true;
  }

  template <class Notice>
  static Notice MailFor(FeedAddress /*feed*/, Notice& notice) {
    return std::move(notice);
  }
  FeedCall MailFor(FeedAddress feed, FeedQuestion& question) {
    FeedCall call = {.client = question.client};
    if (!std::holds_alternative<Grant>(question.request))
      call.reply = std::make_shared<FeedReply>(address(), feed, question.id);
    std::visit(
        [&]<class Request>(Request& request) {
          // The application keeps the time, and stops a question by its id.
          if constexpr (requires { request.control; }) request.control = {.ticket = {question.id}};
          if constexpr (std::is_same_v<Request, Subscription>) {
            call.request =
                Subscriber{question.client, caf::actor_cast<OutfeedSink>(this), request.credits};
          } else {
            call.request = std::move(request);
          }
        },
        question.request);
    return call;
  }

  const ReplicaShare share_;
  const int replicas_;
  Deployment deployment_;
  // Null if this is the runtime's only worker.
  std::shared_ptr<Peers> peers_;
  const std::function<void(const std::string&)> warn_;
  std::optional<Link> link_;
  bool closed_ = false;
  size_t ended_ = 0;
  Alarm alarm_{*this};
  bool polling_ = false;
  std::map<RequestId, Launch> launches_;
  std::map<RequestId, WaitingLoan> loans_;
  // Dropping a reply tells its feed that the device has caught up.
  std::map<RequestId, ReplyPtr> probes_;
  RequestId last_probe_ = kFirstProbe;
};

RuntimeOptions OptionsFor(const WorkerOptions& own, const Hello& hello, int replicas_here) {
  const Limits& limits = hello.limits;
  const int fair_share = std::max(UsableCores() * replicas_here / hello.replicas_on_host, 1);
  return {.platform = hello.platform,
          .replicas = hello.replicas,
          .compiler = own.compiler,
          .kernels = own.kernels,
          .memory = hello.memory,
          .memory_limit = limits.memory_limit,
          .unified_memory_limit = limits.unified_memory_limit,
          .pinned_memory_limit = limits.pinned_memory_limit,
          .staging_bytes = limits.staging_bytes,
          .force_staging = limits.force_staging,
          .feed_items = limits.feed_items,
          .feed_bytes = limits.feed_bytes,
          .host_threads = own.host_threads != 0      ? own.host_threads
                          : limits.host_threads != 0 ? limits.host_threads
                                                     : fair_share};
}

}  // namespace

absl::Status OpenSession(caf::actor_system& system, TaskQueueFactory queues,
                         const WorkerOptions& options, const std::string& host, const Hello& hello,
                         std::shared_ptr<Call> call) {
  CHORUS_RETURN_IF_ERROR(Validate({.replicas = hello.replicas}));
  if (hello.worker < 0 || hello.worker >= hello.workers || hello.workers > hello.replicas ||
      hello.replicas_on_host < 1) {
    return InvalidArgument("there is no worker ", hello.worker, " of ", hello.workers, " for ",
                           hello.replicas, " replicas");
  }
  WorkerRole role = {{hello.worker, hello.workers}};
  const RuntimeOptions asked = OptionsFor(options, hello, role.share.CountOf(hello.replicas));
  CHORUS_RETURN_IF_ERROR(Validate(asked));

  const auto session = std::make_shared<caf::actor_addr>();
  const bool in_clear =
      options.tls.certificate.empty() || (options.trusted_network && hello.trusted_network);
  std::shared_ptr<Peers> peers;
  const auto send = [session](PeerMessage message) {
    Post(*session, Outgoing{{}, Link::kPeerLane, std::move(message)});
  };
  if (hello.workers > 1) {
    ConnectPeers(role,
                 {in_clear ? host : "", in_clear ? options.interface : "", hello.replicas,
                  options.silence_limit, send},
                 options.on_warning, peers);
  }
  CHORUS_ASSIGN_OR_RETURN(
      Deployment deployment,
      OpenDevices(system, asked, std::make_shared<ThreadGroup>(std::move(queues)), role));
  Welcome welcome;
  for (const ReplicaActors& replica : deployment.replicas)
    welcome.devices.push_back(replica.info.facts);
  const caf::actor actor =
      system.spawn<Session>(hello, std::move(deployment), peers, options.on_warning);
  *session = actor.address();
  call->Write(Encode(welcome), [actor, call] { Post(actor, LinkEvent{{}, call}); });
  return absl::OkStatus();
}

}  // namespace chorus::cluster
