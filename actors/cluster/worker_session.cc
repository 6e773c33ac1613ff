#include "chorus/actors/cluster/worker_session.h"

#include <algorithm>
#include <caf/actor_system.hpp>
#include <map>

#include "chorus/actors/device/worker_collectives.h"
#include "chorus/actors/support/options_check.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/collective/session_slot.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::cluster {
namespace {

struct FromApplication : InternalMessage {
  ToWorker message;
};
struct FromFeed : InternalMessage {
  FeedReport report;
};

// Answers go through the session, as pushed items do, so that the two keep their order.
class FeedReply final : public Reply {
 public:
  FeedReply(caf::actor_addr session, FeedId feed, uint64_t id)
      : session_(std::move(session)), feed_(feed), id_(id) {}
  ~FeedReply() override { Answer(RuntimeStopped(), std::nullopt); }

  void Send(ReplyValue value) override {
    auto* const items = std::get_if<Items>(&value);
    Answer(absl::OkStatus(), items != nullptr ? std::optional(std::move(*items)) : std::nullopt);
  }
  void Fail(const absl::Status& error) override { Answer(error, std::nullopt); }

 private:
  void Answer(const absl::Status& status, std::optional<Items> items) {
    if (session_)
      Post(std::exchange(session_, nullptr),
           FromFeed{{}, {feed_, FeedAnswer{id_, status, std::move(items)}}});
  }

  caf::actor_addr session_;
  const FeedId feed_;
  const uint64_t id_;
};

// Joins one application's link to the devices, feeds and loader that it has in this worker.
class Session final : public RuntimeActor {
 public:
  Session(caf::actor_config& config, Link link, ReplicaShare share, Deployment deployment,
          NoticeReceiver peers)
      : RuntimeActor(config),
        link_(std::move(link)),
        share_(share),
        deployment_(std::move(deployment)),
        peers_(std::move(peers)) {}

  const char* name() const override { return "chorus.session"; }

  caf::behavior make_behavior() override {
    const auto self = caf::actor_cast<caf::actor>(this);
    Post(deployment_.loaders[0], Attach{{}, self});
    monitor(deployment_.loaders[0]);
    for (const ReplicaActors& replica : deployment_.replicas) {
      Post(replica.device, ReportTo{{}, self});
      monitor(replica.device);
    }
    set_down_handler([this](caf::down_msg& /*message*/) { quit(); });
    return Handlers(this, detail::TypeList<FromApplication, FromDevice, FromFeed, OutfeedItems,
                                           OutfeedEnd, Loaded>());
  }

  void on_exit() override {
    link_.Close(Unavailable("the worker has stopped serving this runtime"));
    Dismiss(deployment_.loaders[0]);
    for (const ReplicaActors& replica : deployment_.replicas) {
      for (const caf::actor& actor : {replica.infeed, replica.outfeed, replica.device})
        Dismiss(actor);
    }
    deployment_ = {};
    peers_ = nullptr;
    launches_.clear();
    loans_.clear();
  }

  void On(FromApplication& news) {
    const absl::Status status =
        std::visit([&](auto& content) { return Take(content); }, news.message);
    if (!status.ok()) link_.Close(WithContext(status, "malformed message"));
  }

  void On(FromDevice& message) {
    command::Report& report = message.report;
    const auto apart =
        std::ranges::remove_if(report.completions, [&](command::Completion& completion) {
          if (!Finish(completion)) return false;
          Send(kBulkLane,
               command::Report{.replica = report.replica, .completions = {std::move(completion)}});
          return true;
        });
    report.completions.erase(apart.begin(), apart.end());
    if (report.health || !report.ready.empty() || !report.completions.empty())
      Send(kCommandLane, std::move(report));
  }

  void On(FromFeed& message) {
    const int lane = LaneOf(message.report.feed);
    Send(lane, std::move(message.report));
  }
  template <class Pushed>
  void On(Pushed& pushed) {
    const FeedId feed = {pushed.replica, FeedKind::kOutfeed};
    Send(LaneOf(feed), FeedReport{feed, std::move(pushed)});
  }
  void On(Loaded& loaded) {
    Send(kCommandLane,
         LoadReport{loaded.program, loaded.status, std::move(loaded.signature), loaded.needs});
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

  void Send(int lane, const ToService& message) const { link_.Send(lane, Encode(message)); }

  absl::StatusOr<const ReplicaActors*> Find(int replica) const {
    if (replica < 0 || !share_.Has(replica) ||
        share_.IndexOf(replica) >= std::ssize(deployment_.replicas))
      return InvalidArgument("replica ", replica, " is not in this worker");
    return &deployment_.replicas[share_.IndexOf(replica)];
  }

  absl::Status Take(command::Orders& orders) {
    CHORUS_ASSIGN_OR_RETURN(const ReplicaActors* replica, Find(orders.replica));
    for (command::Order& order : orders.orders) {
      if (auto* command = std::get_if<command::CommandPtr>(&order)) {
        if (*command == nullptr) return InvalidArgument("a command is missing");
        if (auto* launch = std::get_if<command::Launch>(&(*command)->operation))
          Join((*command)->request, *launch);
      } else if (auto* proceed = std::get_if<command::Proceed>(&order)) {
        const auto loan = loans_.find(proceed->request);
        if (loan == loans_.end()) continue;
        proceed->payload = loan->second.payload;
        if (++loan->second.given >= proceed->receivers) loans_.erase(loan);
      }
    }
    Post(replica->device, ToDevice{{}, std::move(orders)});
    return absl::OkStatus();
  }

  // Gives the devices of one execution the same session.
  void Join(RequestId request, command::Launch& launch) {
    const auto [entry, is_new] = launches_.try_emplace(request);
    if (is_new) {
      entry->second.order = launch.order;
      entry->second.unfinished = static_cast<int>(
          launch.replicas.empty() ? std::ssize(deployment_.replicas)
                                  : std::ranges::count_if(launch.replicas, [&](int replica) {
                                      return share_.Has(replica);
                                    }));
    }
    launch.session.value = entry->second.session;
  }

  // Gives whether the completion is too large to go with the others.
  bool Finish(command::Completion& completion) {
    if (const auto launch = launches_.find(completion.request);
        launch != launches_.end() && --launch->second.unfinished <= 0)
      launches_.erase(launch);
    if (auto* trace = std::get_if<std::shared_ptr<Trace>>(&completion.result))
      ShiftSpans(**trace, -Tracer::Now());
    const auto* payload = std::get_if<std::shared_ptr<command::Payload>>(&completion.result);
    if (payload != nullptr && (*payload)->loan.value != nullptr)
      loans_[completion.request] = {*payload};
    return payload != nullptr && IsLarge(*payload);
  }

  absl::Status Take(LoadOrder& load) {
    Post(deployment_.loaders[0], Load{{}, load.program, std::move(load.source)});
    return absl::OkStatus();
  }
  absl::Status Take(DropOrder& drop) {
    Post(deployment_.loaders[0], DropProgram{{}, drop.program});
    return absl::OkStatus();
  }

  absl::Status Take(PeerNotice& notice) {
    if (!peers_) return InvalidArgument("there are no peers");
    if (absl::Status cause = peers_(notice); !cause.ok())
      Send(kCommandLane, Deadlock{notice.from, notice.launch, std::move(cause)});
    return absl::OkStatus();
  }

  absl::Status Take(Deadlock& deadlock) {
    CHORUS_ASSIGN_OR_RETURN(const ReplicaActors* replica, Find(deadlock.to));
    for (const auto& [request, launch] : launches_) {
      if (launch.order != deadlock.launch) continue;
      Post(replica->device,
           ToDevice{{},
                    {.replica = deadlock.to, .orders = {command::Abort{request, deadlock.cause}}}});
    }
    return absl::OkStatus();
  }

  absl::Status Take(FeedOrder& order) {
    CHORUS_ASSIGN_OR_RETURN(const ReplicaActors* replica, Find(order.feed.replica));
    if (order.feed.kind > FeedKind::kOutfeed) return InvalidArgument("there is no such feed");
    const caf::actor& feed =
        order.feed.kind == FeedKind::kInfeed ? replica->infeed : replica->outfeed;
    if (auto* question = std::get_if<FeedQuestion>(&order.content)) {
      Post(feed, CallFor(order.feed, *question));
    } else if (const auto* stop = std::get_if<StopQuestion>(&order.content)) {
      if (stop->cause.ok()) return InvalidArgument("a stop has no cause");
      Post(feed, StopWaiting{{}, {Selector::kTicket, stop->id}, stop->cause});
    } else if (const auto* expected = std::get_if<RunExpected>(&order.content)) {
      Post(feed, RunRequested{{}, expected->run, expected->owner});
    } else if (const auto* gone = std::get_if<ClientGone>(&order.content)) {
      Post(feed, ClientEnded{{}, gone->client, gone->crashed});
    } else {
      std::get<WindDown>(order.content).retire ? Post(feed, RetireFeed()) : Post(feed, DrainFeed());
    }
    return absl::OkStatus();
  }

  FeedCall CallFor(FeedId feed, FeedQuestion& question) {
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

  const Link link_;
  const ReplicaShare share_;
  Deployment deployment_;
  NoticeReceiver peers_;
  std::map<RequestId, Launch> launches_;
  std::map<RequestId, WaitingLoan> loans_;
};

class Listener final : public LinkListener {
 public:
  Listener(caf::actor session, std::function<void(const std::string&)> warn)
      : session_(std::move(session)), warn_(std::move(warn)) {}

  absl::Status OnFrame(Frame frame) override {
    FromApplication news;
    CHORUS_RETURN_IF_ERROR(Decode(frame, news.message));
    Post(session_, std::move(news));
    return absl::OkStatus();
  }

  void OnClosed(const absl::Status& cause) override {
    // An application that has merely gone is no news.
    if (!absl::IsUnavailable(cause)) warn_(Cat("dropped an application: ", cause.message()));
  }
  ~Listener() override { Dismiss(session_); }

 private:
  const caf::actor session_;
  const std::function<void(const std::string&)> warn_;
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

absl::StatusOr<std::string> OpenSession(caf::actor_system& system, const WorkerOptions& options,
                                        const std::string& host, const Hello& hello,
                                        const Link& link) {
  CHORUS_RETURN_IF_ERROR(Validate({.replicas = hello.replicas}));
  if (hello.worker < 0 || hello.worker >= hello.workers || hello.workers > hello.replicas ||
      hello.replicas_on_host < 1) {
    return InvalidArgument("there is no worker ", hello.worker, " of ", hello.workers, " for ",
                           hello.replicas, " replicas");
  }
  WorkerRole role = {{hello.worker, hello.workers}};
  const RuntimeOptions asked = OptionsFor(options, hello, role.share.CountOf(hello.replicas));
  CHORUS_RETURN_IF_ERROR(Validate(asked));
  NoticeReceiver peers;
  if (hello.workers > 1) {
    const auto notify = [link](PeerNotice notice) {
      link.Send(kCommandLane, Encode(ToService(std::move(notice))));
    };
    ConnectPeers(role, {host, options.interface, hello.replicas, notify, options.on_warning},
                 peers);
  }
  CHORUS_ASSIGN_OR_RETURN(
      Deployment deployment,
      OpenDevices(system, asked, std::make_shared<ThreadGroup>(MakeThreadQueue), role));
  Welcome welcome;
  for (const ReplicaActors& replica : deployment.replicas)
    welcome.devices.push_back(replica.info.facts);
  link.Listen(std::make_shared<Listener>(
      system.spawn<Session>(link, role.share, std::move(deployment), std::move(peers)),
      options.on_warning));
  return Encode(welcome);
}

}  // namespace chorus::cluster
