#include "chorus/actors/cluster/remote_devices.h"

#include <caf/actor_system.hpp>
#include <set>

#include "chorus/actors/cluster/remote_feed.h"
#include "chorus/actors/device/local_devices.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

// A worker is silent once a whole beat has passed without a byte from it. Questions about its state
// wait for some more, since a busy machine can miss one.
constexpr auto kBeat = std::chrono::milliseconds(200);
constexpr int kBeatsForState = 5;

struct Relay : InternalMessage {
  PeerMessage message;
};

// What the stand-ins of one runtime share. It does not change once they run.
struct Directory {
  Dialer dialer;
  std::shared_ptr<TaskThread> copier;
  std::vector<caf::actor_addr> workers;
};

Literal BytesAsLiteral(const HostBuffer& bytes) {
  return {Shape::Of<uint8_t>({bytes.size()}), bytes};
}

// Turns a large array's upload into writes, so that the worker never holds it twice and fills the
// device as it arrives. Each inherits the failure of the one before, and the last keeps the id.
std::vector<command::CommandPtr> Divide(command::CommandPtr whole) {
  constexpr int64_t kPartBytes = 4 << 20;
  const auto* upload = std::get_if<command::Upload>(&whole->operation);
  const Shape shape = upload != nullptr ? upload->shape : Shape();
  if (!shape.is_array() || shape.host_bytes() <= kPartBytes || !shape.is_row_major() ||
      IsSubByte(shape.type()) ||
      shape.WithoutLayout() != whole->payload->value.shape().WithoutLayout() ||
      !whole->payload->value.shape().is_row_major()) {
    return {std::move(whole)};
  }
  std::vector<command::CommandPtr> parts;
  for (int64_t offset = 0; offset < shape.host_bytes(); offset += kPartBytes) {
    command::Command& part = *parts.emplace_back(std::make_shared<command::Command>(*whole));
    part.request += parts.size() << 40;
    part.operation = command::Write{offset};
    part.payload = std::make_shared<command::Payload>(
        command::Payload{.bytes = {whole->payload->value.buffer().Slice(offset, kPartBytes)}});
    whole->creates.clear();
  }
  parts.back()->request = whole->request;
  return parts;
}

// Stands in for one worker's devices and its loader.
class RemoteDevices final : public RuntimeActor {
 public:
  /// `feeds` are by lane.
  RemoteDevices(caf::actor_config& config, RemoteWorker worker,
                std::shared_ptr<const Directory> directory,
                std::map<int, std::shared_ptr<FeedInbox>> feeds)
      : RuntimeActor(config),
        worker_(std::move(worker)),
        directory_(std::move(directory)),
        feeds_(std::move(feeds)) {}

  const char* name() const override { return "chorus.remote_devices"; }

  caf::behavior make_behavior() override {
    return Handlers(this, detail::TypeList<LinkEvent, ToDevice, SendToFeed, Relay, Wakeup, Load,
                                           DropProgram, AddKernel, ReportTo, Attach, HangUp>());
  }

  void on_exit() override {
    Disconnect(RuntimeStopped());
    commands_.clear();
    directory_.reset();
    tracker_ = service_ = nullptr;
  }

  void On(Attach& attach) {
    service_ = std::move(attach.service);
    Rejoin(absl::OkStatus());
    alarm_.Set(alarm_.now() + kBeat);
  }
  void On(ReportTo& message) {
    if (!std::exchange(tracker_, std::move(message.tracker)) && !health_.ok()) SetHealth(health_);
  }
  void On(HangUp& /*message*/) {
    hung_up_ = true;
    Lose(CancelledByShutdown());
  }
  void On(Relay& relay) { Send(Link::kPeerLane, std::move(relay.message)); }
  void On(AddKernel& add) {
    add.reply->Fail(Unimplemented(
        "kernels are never sent to workers; give each its own in WorkerOptions::kernels"));
  }

  void On(Load& load) {
    if (!health_.ok()) return Post(service_, Loaded{{}, load.program, health_});
    SendLoad(programs_[load.program.id] = std::move(load));
  }
  void On(DropProgram& drop) {
    if (programs_.erase(drop.program.id) > 0) Send(Link::kBulkLane, drop);
    EndLoad(drop.program);
  }

  void On(ToDevice& message) {
    command::Orders& orders = message.orders;
    for (command::Order& order : std::exchange(orders.orders, {}))
      std::visit([&](auto& content) { Prepare(content, orders); }, order);
    if (health_.ok()) Send(Link::kCommandLane, std::move(orders));
    if (silent_beats_ > 0) AnswerForSilence();
  }

  void On(SendToFeed& message) {
    const int lane = Link::LaneOf(message.order.feed);
    FeedInbox& feed = *feeds_.at(lane);
    const auto* question = std::get_if<FeedQuestion>(&message.order.content);
    const auto* stop = std::get_if<StopWaiting>(&message.order.content);
    if (question != nullptr && !health_.ok()) feed.Push(FeedAnswer{question->id, health_});
    const Key key = {lane, question ? question->id : stop ? stop->selector.id : 0};
    if (stop == nullptr) {
      if (health_.ok()) Send(lane, message.order, question ? key : Key());
      return;
    }
    // A stop does not wait behind a long transfer. What an ended client had sent still counts.
    const bool urgent = link_ && key.second != 0 && (message.reply || link_->IsBacklogged(lane));
    if (urgent && message.keep) link_->Detach(lane, key);
    const bool recalled = urgent && !message.keep && link_->Recall(lane, key);
    if (recalled) feed.Push(FeedAnswer{key.second, stop->cause});
    if (message.reply != nullptr) return message.reply->Fail(stop->cause);
    if (silent_beats_ > 0) feed.Push(Silence{Caveat()});
    if (health_.ok() && !recalled) Send(urgent ? Link::kCommandLane : lane, message.order);
  }

  void On(LinkEvent& event) {
    if (event.call == worker_.call) return Rejoin(event.read->status());
    if (!link_ || event.call.get() != &link_->call()) return;
    heard_ |= event.read.has_value();
    if (heard_) silent_beats_ = 0;
    const absl::Status status = link_->Take(event, [&](const Frame& frame) -> absl::Status {
      CHORUS_ASSIGN_OR_RETURN(ToService message, Decode<ToService>(frame));
      const bool sound = std::visit([&](auto& content) { return Hear(content); }, message);
      return sound ? absl::OkStatus() : InvalidArgument("it speaks of a replica that it lacks");
    });
    if (!status.ok()) Lose(status);
  }

  void On(Wakeup& /*message*/) {
    if (!alarm_.Rang() || hung_up_) return;
    alarm_.Set(alarm_.now() + kBeat);
    if (!link_ && worker_.call == nullptr) {
      worker_.call = directory_->dialer(worker_.address, worker_.hello);
      worker_.call->Read([self = address(), call = worker_.call](absl::StatusOr<Packet> welcome) {
        Post(self, LinkEvent{{}, call, std::move(welcome)});
      });
    } else if (std::exchange(heard_, false)) {
      Send(Link::kCommandLane, Heartbeat());
    } else if (link_) {
      ++silent_beats_;
      AnswerForSilence();
      for (const auto& [lane, feed] : feeds_) feed->Push(Silence{Caveat()});
    }
  }

 private:
  // What the link does not carry of a command that has not completed.
  struct Unfinished {
    std::optional<Literal> destination;
    /// The destination is the bytes of a Read.
    bool raw = false;
    /// The commands that the worker has for it.
    std::vector<RequestId> parts;
    /// Not OK once it has been stopped.
    absl::Status stop;
  };
  using Key = std::pair<int, RequestId>;

  void AfterMessages() override {
    if (link_) link_->Flush();
  }
  void Send(int lane, const ToWorker& message, Key key = {}) {
    if (link_) link_->Send(lane, Encode(message), key);
  }
  void Tell(command::Report report) { Post(tracker_, FromDevice{{}, std::move(report)}); }
  void Complete(Key key, const absl::Status& status, command::Result result = {}) {
    Tell({.replica = key.first, .completions = {{key.second, status, std::move(result)}}});
  }

  // Each adds to `out` what goes in the command lane.
  void Prepare(command::CommandPtr& command, command::Orders& out) {
    const Key key = {out.replica, command->request};
    const command::Operation& operation = command->operation;
    // Earlier orders are as good as taken, since nothing that is sent later can overtake them.
    if (!health_.ok() ||
        (std::holds_alternative<command::Wait>(operation) && command->inputs.empty()))
      return Complete(key, health_);
    Unfinished& entry = commands_[key];
    if (const auto* download = std::get_if<command::Download>(&operation))
      entry.destination = download->destination.value;
    if (const auto* read = std::get_if<command::Read>(&operation); read && read->destination.value)
      entry = {BytesAsLiteral(*read->destination.value), /*raw=*/true};
    if (std::holds_alternative<command::Measure>(operation) ||
        std::holds_alternative<StartTrace>(operation) ||
        std::holds_alternative<StopTrace>(operation)) {
      impatient_.insert(key);
    }
    for (command::CommandPtr& part : Divide(std::move(command))) {
      if (Link::IsLarge(part->payload)) SendApart(key, {part->request, std::move(part->payload)});
      entry.parts.push_back(part->request);
      out.orders.emplace_back(std::move(part));
    }
  }
  void Prepare(command::Proceed& proceed, command::Orders& out) {
    const Key key = {out.replica, proceed.request};
    if (!Link::IsLarge(proceed.payload)) return void(out.orders.emplace_back(proceed));
    if (commands_.contains(key)) SendApart(key, proceed);
  }
  void Prepare(command::Abort& abort, command::Orders& out) {
    const auto found = commands_.find({out.replica, abort.request});
    if (found == commands_.end()) return;
    found->second.stop = abort.cause;
    impatient_.insert(found->first);
    for (const RequestId part : found->second.parts) {
      abort.request = part;
      out.orders.emplace_back(abort);
    }
  }
  void SendApart(Key key, const command::Proceed& proceed) {
    Send(Link::kBulkLane, command::Orders{.replica = key.first, .orders = {proceed}}, key);
  }

  std::optional<Unfinished> Forget(Key key) {
    impatient_.erase(key);
    auto node = commands_.extract(key);
    if (node && link_) link_->Recall(Link::kBulkLane, key);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  std::string Caveat() const {
    return Cat("; worker ", worker_.address, " does not answer, and may yet carry it out");
  }

  void AnswerForSilence() {
    for (const Key& key : std::set(impatient_)) {
      if (commands_.at(key).stop.ok() && silent_beats_ < kBeatsForState) continue;
      const absl::Status stop = Forget(key)->stop;
      const ReplicaStatistics unknown = {
          .device = worker_.welcome.devices[key.first / worker_.hello.workers].name + " at " +
                    worker_.address,
          .health = Unavailable("worker ", worker_.address, " does not answer")};
      stop.ok() ? Complete(key, stop, std::make_shared<ReplicaStatistics>(unknown))
                : Complete(key, absl::Status(stop.code(), Cat(stop.message(), Caveat())));
    }
  }

  bool IsOwn(int replica) const {
    const Hello& share = worker_.hello;
    return replica >= 0 && replica < share.replicas &&
           ReplicaShare{share.worker, share.workers}.Has(replica);
  }

  // Each gives whether the message is about this worker's replicas.
  bool Hear(Heartbeat& /*message*/) { return true; }
  bool Hear(PeerMessage& message) {
    if (message.to < 0) return false;
    const caf::actor_addr& worker = directory_->workers[message.to % worker_.hello.workers];
    Post(worker, Relay{{}, std::move(message)});
    return true;
  }
  bool Hear(FeedReport& report) {
    if (!IsOwn(report.feed.replica) || report.feed.kind > FeedKind::kOutfeed) return false;
    FeedInbox& feed = *feeds_.at(Link::LaneOf(report.feed));
    std::visit([&](auto& news) { feed.Push(std::move(news)); }, report.content);
    return true;
  }
  bool Hear(Loaded& loaded) {
    if (health_.ok()) Post(service_, loaded);
    EndLoad(loaded.program);
    return true;
  }
  bool Hear(command::Report& report) {
    if (!IsOwn(report.replica)) return false;
    const auto later = std::ranges::remove_if(report.completions, [&](command::Completion& done) {
      return !Finish({report.replica, done.request}, done.result);
    });
    report.completions.erase(later.begin(), later.end());
    Tell(std::move(report));
    return true;
  }

  // Gives whether the tracker is to hear of the completion now.
  bool Finish(Key key, command::Result& result) {
    const std::optional<Unfinished> entry = Forget(key);
    const auto* given = std::get_if<std::shared_ptr<command::Payload>>(&result);
    // A loan waits in the worker for a Proceed, which the tracker would no longer send.
    if (!entry && given != nullptr)
      Send(Link::kCommandLane, command::Orders{key.first, {}, {command::Proceed{key.second}}});
    if (auto* trace = std::get_if<std::shared_ptr<Trace>>(&result)) (*trace)->Shift(Tracer::Now());
    if (auto* figures = std::get_if<std::shared_ptr<ReplicaStatistics>>(&result))
      (*figures)->device += " at " + worker_.address;
    if (!entry || !entry->destination || given == nullptr) return entry.has_value();

    const command::Payload& payload = **given;
    FillDestination(
        *directory_->copier,
        payload.bytes.empty() ? payload.value : BytesAsLiteral(payload.bytes[0]),
        *entry->destination,
        [tracker = tracker_.address(), key, raw = entry->raw](absl::StatusOr<Literal> view) {
          auto filled = std::make_shared<command::Payload>();
          if (view.ok() && raw) filled->bytes = {view->buffer()};
          if (view.ok() && !raw) filled->value = *view;
          Post(tracker,
               FromDevice{{},
                          {.replica = key.first,
                           .completions = {{key.second, view.status(), std::move(filled)}}}});
        });
    return false;
  }

  void Disconnect(const absl::Status& cause) {
    if (link_) link_->call().Close(cause);
    if (worker_.call != nullptr) std::exchange(worker_.call, nullptr)->Close(cause);
    link_.reset();
  }

  void Lose(const absl::Status& cause) {
    Disconnect(cause);
    silent_beats_ = 0;
    if (health_.ok()) {
      SetHealth(hung_up_ ? cause
                         : Unavailable("worker ", worker_.address, " is lost: ", cause.message()));
      for (const auto& [key, command] : std::exchange(commands_, {})) Complete(key, health_);
      for (const uint64_t program : loading_) Post(service_, Loaded{{}, {program}, health_});
    }
    impatient_.clear();
    loading_.clear();
  }

  void Rejoin(const absl::Status& welcome) {
    if (!welcome.ok()) return Disconnect(welcome);
    link_.emplace(std::exchange(worker_.call, nullptr), address());
    heard_ = true;
    for (const auto& [id, order] : programs_) SendLoad(order);
    EndLoad({});
  }

  void SendLoad(const Load& order) {
    loading_.insert(order.program.id);
    Send(Link::kBulkLane, order);
  }
  // A worker that has rejoined is healthy once it has all the programs again.
  void EndLoad(ProgramId program) {
    loading_.erase(program.id);
    if (link_ && loading_.empty() && !health_.ok()) SetHealth(absl::OkStatus());
  }

  void SetHealth(const absl::Status& health) {
    health_ = health;
    for (const auto& [lane, feed] : feeds_) feed->Push(health);
    const Hello& share = worker_.hello;
    for (int replica = share.worker; replica < share.replicas; replica += share.workers)
      Tell({.replica = replica, .health = health});
  }

  // Its call is the one that is being dialed, if any.
  RemoteWorker worker_;
  std::shared_ptr<const Directory> directory_;
  const std::map<int, std::shared_ptr<FeedInbox>> feeds_;
  caf::actor tracker_;
  caf::actor service_;
  std::optional<Link> link_;
  absl::Status health_;
  Alarm alarm_{*this};
  bool hung_up_ = false;
  bool heard_ = true;
  int silent_beats_ = 0;

  std::map<Key, Unfinished> commands_;
  // Those that do not wait for a silent worker.
  std::set<Key> impatient_;
  std::map<uint64_t, Load> programs_;
  std::set<uint64_t> loading_;
};

}  // namespace

Deployment SpawnRemoteDevices(caf::actor_system& system, const std::vector<RemoteWorker>& workers,
                              const Dialer& dialer, ThreadGroup& threads) {
  const auto directory = std::make_shared<Directory>(Directory{dialer, threads.Make("copier")});
  Deployment deployment = {std::vector<ReplicaActors>(workers[0].hello.replicas)};
  for (const RemoteWorker& worker : workers) {
    const Hello& share = worker.hello;
    std::map<int, std::shared_ptr<FeedInbox>> inboxes;
    for (int replica = share.worker; replica < share.replicas; replica += share.workers) {
      for (const FeedKind kind : {FeedKind::kInfeed, FeedKind::kOutfeed})
        inboxes[Link::LaneOf({replica, kind})] = std::make_shared<FeedInbox>();
    }
    const caf::actor devices = system.spawn<RemoteDevices>(worker, directory, inboxes);
    deployment.loaders.push_back(devices);
    directory->workers.push_back(devices.address());
    for (int replica = share.worker; replica < share.replicas; replica += share.workers) {
      const auto spawn = [&](FeedAddress feed) {
        return SpawnFeed(
            system, {feed.kind, replica},
            MakeRemoteFeed(feed, devices, inboxes[Link::LaneOf(feed)], directory->copier));
      };
      DeviceFacts facts = worker.welcome.devices[replica / share.workers];
      facts.name += " at " + worker.address;
      deployment.replicas[replica] = {{facts, share.worker, MakeBudgets(facts.limits)},
                                      devices,
                                      spawn({replica, FeedKind::kInfeed}),
                                      spawn({replica, FeedKind::kOutfeed})};
    }
  }
  return deployment;
}

}  // namespace chorus::cluster
