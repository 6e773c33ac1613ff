#include "chorus/actors/cluster/remote_devices.h"

#include <caf/actor_system.hpp>
#include <map>
#include <set>

#include "chorus/actors/cluster/remote_feed.h"
#include "chorus/actors/device/local_devices.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

struct FromWorker : InternalMessage {
  ToService message;
};
struct Relay : InternalMessage {
  ToWorker message;
};
struct Recalled : InternalMessage {
  uint64_t key = 0;
};
struct LinkClosed : InternalMessage {
  absl::Status cause;
};
struct Rejoined : InternalMessage {
  Link link;
};

// What the stand-ins of one runtime share. It does not change once they run.
struct Directory {
  FeedInbox& InboxOf(FeedId feed) {
    return inboxes[2 * feed.replica + static_cast<int>(feed.kind)];
  }
  int replicas() const { return static_cast<int>(inboxes.size() / 2); }
  int WorkerOf(int replica) const { return replica % static_cast<int>(workers.size()); }

  std::deque<FeedInbox> inboxes;
  std::vector<caf::actor_addr> workers;
};

class Listener final : public LinkListener {
 public:
  Listener(std::shared_ptr<Directory> directory, int worker)
      : directory_(std::move(directory)), worker_(worker) {}

  absl::Status OnFrame(Frame frame) override {
    ToService message;
    CHORUS_RETURN_IF_ERROR(Decode(frame, message));
    if (auto* notice = std::get_if<PeerNotice>(&message)) return PassOn(*notice);
    if (auto* deadlock = std::get_if<Deadlock>(&message)) return PassOn(*deadlock);
    if (auto* report = std::get_if<FeedReport>(&message)) {
      const auto [replica, kind] = report->feed;
      if (replica < 0 || replica >= directory_->replicas() || kind > FeedKind::kOutfeed)
        return InvalidArgument("malformed message: there is no such feed");
      std::visit([&](auto& news) { directory_->InboxOf(report->feed).news.Push(std::move(news)); },
                 report->content);
    } else {
      Tell(FromWorker{{}, std::move(message)});
    }
    return absl::OkStatus();
  }
  void OnRecalled(uint64_t key) override { Tell(Recalled{{}, key}); }
  void OnClosed(const absl::Status& cause) override { Tell(LinkClosed{{}, cause}); }

 private:
  template <class Message>
  absl::Status PassOn(Message& message) {
    if (message.to < 0) return InvalidArgument("malformed message: a notice is for nobody");
    const caf::actor_addr& worker = directory_->workers[directory_->WorkerOf(message.to)];
    Post(worker, Relay{{}, std::move(message)});
    return absl::OkStatus();
  }

  template <class Message>
  void Tell(Message message) {
    Post(directory_->workers[worker_], std::move(message));
  }

  const std::shared_ptr<Directory> directory_;
  const int worker_;
};

// Stands in for one worker's devices and its loader.
class RemoteDevices final : public RuntimeActor {
 public:
  RemoteDevices(caf::actor_config& config, int worker, Link link, std::shared_ptr<Dialer> dialer,
                std::shared_ptr<Directory> directory, std::shared_ptr<TaskThread> copier)
      : RuntimeActor(config),
        worker_(worker),
        link_(std::move(link)),
        dialer_(std::move(dialer)),
        directory_(std::move(directory)),
        copier_(std::move(copier)) {}

  const char* name() const override { return "chorus.remote_devices"; }

  caf::behavior make_behavior() override {
    return Handlers(
        this, detail::TypeList<ToDevice, FromWorker, SendToFeed, Relay, Recalled, Load, DropProgram,
                               AddKernel, LinkClosed, Rejoined, ReportTo, Attach>());
  }

  void on_exit() override {
    link_.Close(RuntimeStopped());
    commands_.clear();
    dialer_.reset();
    directory_.reset();
    copier_.reset();
    tracker_ = service_ = nullptr;
  }

  void On(Attach& attach) { service_ = std::move(attach.service); }
  void On(ReportTo& message) {
    if (!std::exchange(tracker_, std::move(message.tracker)))
      link_.Listen(std::make_shared<Listener>(directory_, worker_));
  }

  void On(ToDevice& message) {
    command::Orders& orders = message.orders;
    if (!health_.ok()) {
      for (const command::Order& order : orders.orders) {
        if (const auto* command = std::get_if<command::CommandPtr>(&order))
          Tell({.replica = orders.replica, .completions = {{(*command)->request, health_}}});
      }
      return;
    }
    const auto withheld = std::ranges::remove_if(
        orders.orders, [&](command::Order& order) { return !Prepare(orders.replica, order); });
    orders.orders.erase(withheld.begin(), withheld.end());
    link_.Send(kCommandLane, Encode(ToWorker(std::move(orders))));
  }

  void On(SendToFeed& message) {
    const FeedId feed = message.order.feed;
    if (health_.ok()) return link_.Send(LaneOf(feed), Encode(ToWorker(std::move(message.order))));
    if (const auto* question = std::get_if<FeedQuestion>(&message.order.content))
      directory_->InboxOf(feed).news.Push(FeedAnswer{question->id, health_});
  }
  void On(Relay& relay) { link_.Send(kCommandLane, Encode(relay.message)); }

  void On(Load& load) {
    if (!health_.ok()) return Post(service_, Loaded{{}, load.program, health_});
    SendLoad(programs_[load.program.id] = {load.program, std::move(load.source)});
  }
  void On(DropProgram& drop) {
    if (programs_.erase(drop.program.id) > 0)
      link_.Send(kBulkLane, Encode(ToWorker(DropOrder{drop.program})));
    EndLoad(drop.program);
  }
  void On(AddKernel& add) {
    add.reply->Fail(Unimplemented(
        "kernels are never sent to workers; give each its own in WorkerOptions::kernels"));
  }

  void On(FromWorker& news) {
    if (auto* report = std::get_if<command::Report>(&news.message)) return Hear(*report);
    auto& loaded = std::get<LoadReport>(news.message);
    if (health_.ok())
      Post(service_,
           Loaded{{}, loaded.program, loaded.status, std::move(loaded.signature), loaded.needs});
    EndLoad(loaded.program);
  }

  void On(Recalled& recalled) {
    const auto entry = recalls_.extract(recalled.key);
    if (!entry.empty()) Tell(std::move(entry.mapped()));
  }

  void On(LinkClosed& closed) {
    link_ = {};
    connected_ = false;
    if (health_.ok()) {
      SetHealth(Unavailable("worker ", dialer_->AddressOf(worker_),
                            " is lost: ", closed.cause.message()));
      for (const auto& [key, command] : std::exchange(commands_, {}))
        Tell({.replica = key.first, .completions = {{key.second, health_}}});
      for (auto& [key, report] : std::exchange(recalls_, {})) Tell(std::move(report));
      for (const uint64_t program : loading_) Post(service_, Loaded{{}, {program}, health_});
    }
    loading_.clear();
    dialer_->Redial(worker_,
                    [self = address()](const Link& link) { Post(self, Rejoined{{}, link}); });
  }

  void On(Rejoined& rejoined) {
    link_ = std::move(rejoined.link);
    link_.Listen(std::make_shared<Listener>(directory_, worker_));
    connected_ = true;
    for (const auto& [id, order] : programs_) SendLoad(order);
    EndLoad({});
  }

 private:
  // What the link does not carry of a command that has not completed.
  struct Unfinished {
    std::optional<Literal> destination;
    /// The destination is the bytes of a Read.
    bool raw = false;
    /// A large payload waits here until the worker is ready for it. It then goes in a lane of its
    /// own, under `key`, so it holds up no command.
    std::optional<command::Proceed> withheld;
    bool worker_ready = false;
    uint64_t key = 0;
  };
  using Key = std::pair<int, RequestId>;

  void Tell(command::Report report) { Post(tracker_, FromDevice{{}, std::move(report)}); }

  // False if the order is not to be sent now.
  bool Prepare(int replica, command::Order& order) {
    if (const auto* held = std::get_if<command::CommandPtr>(&order)) {
      command::Command* const command = held->get();
      Unfinished& entry = commands_[{replica, command->request}];
      if (const auto* download = std::get_if<command::Download>(&command->operation))
        entry.destination = download->destination.value;
      if (const auto* read = std::get_if<command::Read>(&command->operation);
          read && read->destination.value) {
        entry.destination = BytesAsLiteral(*read->destination.value);
        entry.raw = true;
      }
      if (IsLarge(command->payload))
        entry.withheld = {command->request, std::move(command->payload)};
    } else if (auto* proceed = std::get_if<command::Proceed>(&order);
               proceed && IsLarge(proceed->payload)) {
      if (const auto found = commands_.find({replica, proceed->request});
          found != commands_.end()) {
        found->second.withheld = std::move(*proceed);
        SendPayload(replica, found->second);
      }
      return false;
    }
    return true;
  }

  static Literal BytesAsLiteral(const HostBuffer& bytes) {
    return {Shape::Of<uint8_t>({bytes.size()}), bytes};
  }

  void SendPayload(int replica, Unfinished& entry) {
    if (!entry.withheld || !entry.worker_ready) return;
    entry.key = ++last_key_;
    command::Orders orders = {.replica = replica,
                              .orders = {*std::exchange(entry.withheld, std::nullopt)}};
    link_.Send(kBulkLane, Encode(ToWorker(std::move(orders))), entry.key);
  }

  void Hear(command::Report& report) {
    const int replica = report.replica;
    if (replica < 0 || replica >= directory_->replicas() ||
        directory_->WorkerOf(replica) != worker_)
      return link_.Close(InvalidArgument("malformed message: it has no replica ", replica));
    for (const RequestId request : report.ready) {
      if (const auto found = commands_.find({replica, request}); found != commands_.end()) {
        found->second.worker_ready = true;
        SendPayload(replica, found->second);
      }
    }
    const auto later = std::ranges::remove_if(
        report.completions,
        [&](command::Completion& completion) { return !Finish(replica, completion); });
    report.completions.erase(later.begin(), later.end());
    Tell(std::move(report));
  }

  // False if the tracker is not to hear of it now, since the caller's memory is still in use.
  bool Finish(int replica, command::Completion& completion) {
    const auto node = commands_.extract({replica, completion.request});
    if (node.empty()) return false;
    const Unfinished& entry = node.mapped();
    if (entry.key != 0 && !completion.status.ok()) {
      recalls_[entry.key] = {.replica = replica, .completions = {std::move(completion)}};
      link_.Recall(entry.key);
      return false;
    }
    if (auto* trace = std::get_if<std::shared_ptr<Trace>>(&completion.result); trace && *trace)
      ShiftSpans(**trace, Tracer::Now());
    if (auto* figures = std::get_if<std::shared_ptr<ReplicaStatistics>>(&completion.result);
        figures && *figures)
      (*figures)->device += Cat(" at ", dialer_->AddressOf(worker_));
    const auto* given = std::get_if<std::shared_ptr<command::Payload>>(&completion.result);
    if (!entry.destination || given == nullptr || *given == nullptr) return true;

    const command::Payload& payload = **given;
    FillDestination(
        *copier_, payload.bytes.empty() ? payload.value : BytesAsLiteral(payload.bytes[0]),
        *entry.destination,
        [tracker = tracker_.address(), replica, request = completion.request,
         raw = entry.raw](absl::StatusOr<Literal> view) {
          auto filled = std::make_shared<command::Payload>();
          if (view.ok() && raw) filled->bytes = {view->buffer()};
          if (view.ok() && !raw) filled->value = *view;
          Post(tracker, FromDevice{{},
                                   {.replica = replica,
                                    .completions = {{request, view.status(), std::move(filled)}}}});
        });
    return false;
  }

  void SendLoad(const LoadOrder& order) {
    loading_.insert(order.program.id);
    link_.Send(kBulkLane, Encode(ToWorker(order)));
  }

  // A worker that has rejoined is healthy once it has all the programs again.
  void EndLoad(ProgramId program) {
    loading_.erase(program.id);
    if (connected_ && loading_.empty() && !health_.ok()) SetHealth(absl::OkStatus());
  }

  void SetHealth(const absl::Status& health) {
    health_ = health;
    for (int replica = worker_; replica < directory_->replicas();
         replica += std::ssize(directory_->workers)) {
      for (const FeedKind kind : {FeedKind::kInfeed, FeedKind::kOutfeed})
        directory_->InboxOf({replica, kind}).news.Push(health);
      Tell({.replica = replica, .health = health});
    }
  }

  const int worker_;
  Link link_;
  bool connected_ = true;
  absl::Status health_;
  std::shared_ptr<Dialer> dialer_;
  std::shared_ptr<Directory> directory_;
  std::shared_ptr<TaskThread> copier_;
  caf::actor tracker_;
  caf::actor service_;

  std::map<Key, Unfinished> commands_;
  // Failures that wait until the link has let go of their payloads, by key.
  std::map<uint64_t, command::Report> recalls_;
  uint64_t last_key_ = 0;
  std::map<uint64_t, LoadOrder> programs_;
  std::set<uint64_t> loading_;
};

}  // namespace

absl::StatusOr<Deployment> SpawnRemoteDevices(caf::actor_system& system, int replicas,
                                              const std::shared_ptr<Dialer>& dialer,
                                              const std::vector<Network::Accepted>& workers,
                                              ThreadGroup& threads) {
  const auto count = static_cast<int>(workers.size());
  std::vector<Welcome> welcomes(count);
  for (int worker = 0; worker < count; ++worker) {
    if (!Decode(workers[worker].welcome, welcomes[worker]).ok() ||
        std::ssize(welcomes[worker].devices) != ReplicaShare{worker, count}.CountOf(replicas)) {
      return Unavailable("worker ", dialer->AddressOf(worker), ": its welcome is malformed");
    }
  }

  const auto directory = std::make_shared<Directory>();
  directory->inboxes.resize(2 * replicas);
  const std::shared_ptr<TaskThread> copier = threads.Make("copier");
  Deployment deployment;
  for (int worker = 0; worker < count; ++worker) {
    deployment.loaders.push_back(
        system.spawn<RemoteDevices>(worker, workers[worker].link, dialer, directory, copier));
    directory->workers.push_back(deployment.loaders.back().address());
  }
  for (int replica = 0; replica < replicas; ++replica) {
    const int worker = replica % count;
    const caf::actor& devices = deployment.loaders[worker];
    const auto spawn_feed = [&](FeedKind kind) {
      const std::shared_ptr<FeedInbox> inbox(directory, &directory->InboxOf({replica, kind}));
      return SpawnFeed(system, {kind, replica},
                       std::make_shared<RemoteFeed>(FeedId{replica, kind}, devices, inbox, copier));
    };
    DeviceFacts facts = welcomes[worker].devices[replica / count];
    facts.name += Cat(" at ", dialer->AddressOf(worker));
    deployment.replicas.push_back({{facts, worker, MakeBudgets(facts.limits)},
                                   devices,
                                   spawn_feed(FeedKind::kInfeed),
                                   spawn_feed(FeedKind::kOutfeed)});
  }
  return deployment;
}

}  // namespace chorus::cluster
