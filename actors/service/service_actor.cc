#include "chorus/actors/service/service_actor.h"

#include <algorithm>
#include <caf/typed_event_based_actor.hpp>

#include "chorus/actors/feeds/feed_actors.h"
#include "chorus/actors/service/program_library.h"
#include "chorus/actors/tracker/tracker_actor.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

struct Loaded : InternalMessage {
  RequestRef request;
  ProgramLibrary::Compiled executable;
};

using Protocol = detail::ServiceProtocol::With<Wakeup, Loaded, Relayed>;
using Base = Protocol::Apply<detail::Interface>::base;

// Numbers requests and passes them to the tracker in that order, owns the programs, applies
// deadlines and cancellation, and supervises the other actors.
class Service final : public Base {
 public:
  Service(caf::actor_config& config, std::shared_ptr<Fleet> fleet, Endpoints feeds)
      : Base(config), fleet_(std::move(fleet)), feeds_(std::move(feeds)), devices_(fleet_->size()) {
    programs_.emplace(*fleet_);
    fleet_->progress->on_failure = Waker(address());
  }

  const char* name() const override { return "chorus.service"; }

  behavior_type make_behavior() override {
    std::vector<DeviceActor> devices;
    for (int replica = 0; replica < fleet_->size(); ++replica) {
      devices.push_back(StartDevice(replica));
      Supervise(feeds_.infeeds[replica]);
      Supervise(feeds_.outfeeds[replica]);
    }
    tracker_ = SpawnTracker(system(), fleet_, std::move(devices));
    Supervise(tracker_);
    set_down_handler([this](caf::down_msg& down) { OnDown(down); });
    return Handlers(this, Protocol());
  }

  void on_exit() override {
    CancelWhere([](const Request&) { return true; }, CancelledByShutdown());
    DismissChildren();
    programs_.reset();
    for (const ReplyPtr& reply : shutdown_replies_) reply->Send(Done());
    shutdown_replies_.clear();
    requests_ = {};
    clients_.Clear();
    children_.clear();
    devices_.clear();
    tracker_ = nullptr;
    feeds_ = {};
    fleet_.reset();
  }

  template <class Message>
  void On(Message& message, ReplyPtr reply) {
    constexpr bool kServedWhileDraining =
        detail::TypeList<Cancel, Shutdown, GetStatistics, StopTrace, Release>::kHas<Message>;
    if (phase_ == Phase::kStopping || (phase_ == Phase::kDraining && !kServedWhileDraining))
      return reply->Fail(RuntimeStopped());
    Serve(message, std::move(reply));
  }

  void On(Relayed& relayed) {
    std::visit([&](auto& message) { On(message, std::move(*relayed.reply)); }, relayed.request);
  }

  void On(Loaded& loaded) {
    Request& request = *loaded.request;
    if (!loaded.executable.ok()) return request.Cancel(loaded.executable.status());
    if (!request.Admit()) return;
    request.value = programs_->Add(*std::move(loaded.executable), request.caller.client);
    request.Publish({});
  }

  void On(Wakeup& /*message*/) {
    if (alarm_.Rang()) ApplyDeadlines();
    if (phase_ == Phase::kStopping) {
      if (drain_deadline_ <= alarm_.now()) DismissChildren();
      return;
    }
    NoticeLostDevices();
    if (phase_ == Phase::kDraining && requests_.Unfinished().empty()) Stop();
  }

 private:
  enum class Phase { kRunning, kDraining, kStopping };

  struct Device {
    DeviceActor actor;
    bool lost = false;
    std::vector<ReplyPtr> reset_replies;
  };

  // Requests that the tracker serves.

  template <class Message>
  void Serve(Message& message, ReplyPtr reply) {
    if (RequestRef request = Open(message, std::move(reply)))
      Forward(std::move(request), std::move(message));
  }
  void Serve(Execute& execute, ReplyPtr reply) { ServeLaunch(execute, std::move(reply)); }
  void Serve(RunOverFeeds& run, ReplyPtr reply) { ServeLaunch(run, std::move(reply)); }
  void Serve(GetStatistics& message, ReplyPtr reply) {
    Forward(Open(message, std::move(reply)), Report{programs_->size()});
  }

  template <class Message>
  void ServeLaunch(Message& message, ReplyPtr reply) {
    RequestRef request = Open(message, std::move(reply));
    if (request == nullptr) return;
    absl::StatusOr<Launch> launch = programs_->Prepare(std::move(message));
    if (!launch.ok()) return request->Cancel(launch.status());
    Forward(std::move(request), *std::move(launch));
  }

  void Serve(HandOver& hand_over, ReplyPtr reply) {
    const ClientId from = clients_.WatchSender();
    const ClientId to = clients_.Watch(hand_over.to);
    if (const absl::Status status = programs_->SetOwner(hand_over.programs, to); !status.ok())
      return reply->Fail(status);
    for (const RequestRef& request : requests_.Unfinished()) {
      if (request->caller.client == from && from != kNoClient) request->caller.client = to;
    }
    Forward(Untracked(std::move(reply), to), Reassign{std::move(hand_over.handles)});
  }

  // Requests with a Control are counted and can be stopped. Null if the request has been refused.
  template <class Message>
  RequestRef Open(const Message& message, ReplyPtr reply) {
    const Caller caller = clients_.CallerOf(message);
    Reply& duty = *reply;
    RequestRef request;
    if constexpr (requires { message.control; }) {
      request = Tracked(std::move(reply), caller, message.control.timeout);
    } else {
      request = Untracked(std::move(reply), caller.client);
    }
    if (request != nullptr) duty.Attach(request);
    return request;
  }

  static RequestRef Untracked(ReplyPtr reply, ClientId client) {
    auto request = std::make_shared<Request>(std::move(reply), nullptr);
    request->caller.client = client;
    return request;
  }

  RequestRef Tracked(ReplyPtr reply, const Caller& caller, absl::Duration timeout) {
    if (const int64_t unfinished = fleet_->progress->unfinished;
        unfinished >= fleet_->options.max_unfinished_requests) {
      reply->Fail(ResourceExhausted(unfinished,
                                    " requests are unfinished, which is the limit; wait for some, "
                                    "or raise max_unfinished_requests"));
      return nullptr;
    }
    if (timeout <= absl::ZeroDuration()) {
      reply->Fail(DeadlineExceeded("the timeout had passed when the request arrived"));
      return nullptr;
    }
    auto request = std::make_shared<Request>(std::move(reply), fleet_->progress);
    request->caller = caller;
    request->number = ++last_number_;
    if (Tracer& tracer = *fleet_->tracer; tracer.enabled()) {
      const int64_t now = Tracer::Now();
      tracer.Add({"service", "request", "request", now, Tracer::Now(), request->number});
    }
    alarm_.Set(caller.deadline);
    requests_.Add(request);
    return request;
  }

  template <class Content>
  void Forward(RequestRef request, Content content) {
    const ClientId owner = request->caller.client;
    Post(tracker_, Submit{{}, {std::move(request), owner, std::move(content)}});
  }

  // Programs.

  void Serve(LoadProgram& load, ReplyPtr reply) {
    const RequestRef request = Open(load, std::move(reply));
    if (request == nullptr) return;
    programs_->Compile(std::move(load), request,
                       [self = address(), request](ProgramLibrary::Compiled executable) {
                         Post(self, Loaded{{}, request, std::move(executable)});
                       });
  }
  void Serve(LoadKernel& load, ReplyPtr reply) {
    ProgramLibrary::Compiled executable = programs_->Build(std::move(load));
    if (!executable.ok()) return reply->Fail(executable.status());
    reply->Send(programs_->Add(*std::move(executable), clients_.WatchSender()));
  }
  void Serve(RegisterKernel& kernel, ReplyPtr reply) {
    reply->Finish(programs_->AddKernel(std::move(kernel)));
  }
  void Serve(Unload& unload, ReplyPtr reply) { reply->Finish(programs_->Remove(unload.program)); }

  // Watching.

  void Serve(StartTrace& start, ReplyPtr reply) {
    fleet_->tracer->Start(std::max<int64_t>(start.max_spans, 0));
    reply->Send(Done());
  }
  void Serve(StopTrace& /*stop*/, ReplyPtr reply) { reply->Send(fleet_->tracer->Stop()); }
  void Serve(GetEndpoints& /*message*/, ReplyPtr reply) {
    Endpoints endpoints = feeds_;
    endpoints.service = caf::actor_cast<ServiceActor>(this);
    SendEndpoints(*reply, std::move(endpoints));
  }

  // Stopping work.

  void Serve(Cancel& cancel, ReplyPtr reply) {
    const ClientId sender = clients_.WatchSender();
    CancelWhere([&](const Request& request) { return request.caller.MatchedBy(cancel, sender); },
                CancelledOnRequest());
    for (int replica = 0; replica < fleet_->size(); ++replica)
      TellFeeds(replica, CancelWaiting{{}, cancel, sender});
    reply->Send(Done());
  }

  // Newest first, so that work behind a cancelled request does not start in its place.
  void CancelWhere(absl::FunctionRef<bool(const Request&)> chosen, const absl::Status& cause) {
    const std::vector<RequestRef>& requests = requests_.Unfinished();
    for (auto request = requests.rbegin(); request != requests.rend(); ++request) {
      if (chosen(**request)) (*request)->Cancel(cause);
    }
  }

  void ApplyDeadlines() {
    const TimePoint now = alarm_.now();
    TimePoint next = kNever;
    std::string waits;
    for (const RequestRef& request : requests_.Unfinished()) {
      if (request->caller.deadline > now) next = std::min(next, request->caller.deadline);
      if (waits.empty() && request->published() && request->collectives != nullptr)
        waits = request->collectives->DescribeWaits();
    }
    CancelWhere([&](const Request& request) { return request.caller.deadline <= now; },
                DeadlineExceeded("the timeout has passed", waits.empty() ? "" : ": ", waits));
    if (drain_deadline_ <= now)
      CancelWhere([](const Request&) { return true; }, CancelledByShutdown());
    alarm_.Set(drain_deadline_ > now ? std::min(next, drain_deadline_) : next);
  }

  // Supervision.

  template <class Actor>
  void Supervise(const Actor& child) {
    monitor(child);
    children_.push_back(caf::actor_cast<caf::actor>(child));
  }

  const DeviceActor& StartDevice(int replica) {
    devices_[replica].actor = SpawnDevice(system(), fleet_, replica);
    Supervise(devices_[replica].actor);
    return devices_[replica].actor;
  }

  template <class Message>
  void TellFeeds(int replica, const Message& message) {
    Post(feeds_.infeeds[replica], message);
    Post(feeds_.outfeeds[replica], message);
  }

  void OnDown(const caf::down_msg& down) {
    if (std::erase_if(children_, [&](const caf::actor& child) { return child == down.source; }) ==
        0) {
      const ClientId client = clients_.Forget(down.source);
      if (client == kNoClient) return;
      CancelWhere([&](const Request& request) { return request.caller.client == client; },
                  ClientEnded());
      programs_->RemoveOwnedBy(client);
      return Forward(Untracked(nullptr, client), ReleaseOwned());
    }
    if (phase_ == Phase::kStopping) {
      if (children_.empty()) quit();
      return;
    }
    const auto device = std::ranges::find_if(
        devices_, [&](const Device& entry) { return entry.actor.address() == down.source; });
    // Nothing can go on without the tracker or a feed.
    if (device == devices_.end()) return quit(down.reason);
    const auto replica = static_cast<int>(device - devices_.begin());
    const absl::Status cause =
        Unavailable("the device of replica ", fleet_->numbering.NumberOf(replica),
                    device->reset_replies.empty() ? " crashed" : " was reset");
    Post(tracker_, DeviceReplaced{{}, replica, cause, StartDevice(replica)});
    FailWorkOn(replica, cause);
    const absl::Status health = fleet_->replicas[replica]->executor()->health();
    for (const ReplyPtr& reply : std::exchange(device->reset_replies, {})) {
      reply->Finish(health.ok() ? health
                                : Unavailable("the device cannot be used again in this process: ",
                                              health.message()));
    }
  }

  void FailWorkOn(int replica, const absl::Status& cause) {
    CancelWhere(
        [&](const Request& request) {
          return request.AnyJob(
              [&](const Job& job) { return job.replica == fleet_->numbering.NumberOf(replica); });
        },
        cause);
    TellFeeds(replica, ResetFeed{{}, cause});
  }

  void NoticeLostDevices() {
    for (int replica = 0; replica < fleet_->size(); ++replica) {
      const absl::Status health = fleet_->replicas[replica]->executor()->health();
      if (!health.ok() && !std::exchange(devices_[replica].lost, true)) FailWorkOn(replica, health);
    }
  }

  void Serve(ResetDevice& reset, ReplyPtr reply) {
    if (const absl::Status status = fleet_->CheckReplica(reset.replica); !status.ok())
      return reply->Fail(status);
    devices_[reset.replica].reset_replies.push_back(std::move(reply));
    send_exit(devices_[reset.replica].actor, caf::exit_reason::kill);
  }

  // Shutdown.

  void Serve(Shutdown& shutdown, ReplyPtr reply) {
    shutdown_replies_.push_back(std::move(reply));
    drain_deadline_ = std::min(drain_deadline_, After(alarm_.now(), shutdown.drain));
    ApplyDeadlines();
    if (std::exchange(phase_, Phase::kDraining) == Phase::kDraining) return;
    for (int replica = 0; replica < fleet_->size(); ++replica) TellFeeds(replica, DrainFeed());
    const std::function<void()> wake = Waker(address());
    for (const RequestRef& request : requests_.Unfinished())
      request->ended().When(Event::Stage::kDone, wake);
    wake();
  }

  void Stop() {
    phase_ = Phase::kStopping;
    if (drain_deadline_ <= alarm_.now()) return DismissChildren();
    send_exit(tracker_, caf::exit_reason::user_shutdown);
    for (int replica = 0; replica < fleet_->size(); ++replica) {
      send_exit(devices_[replica].actor, caf::exit_reason::user_shutdown);
      TellFeeds(replica, RetireFeed());
    }
  }

  void DismissChildren() {
    for (const caf::actor& child : children_) send_exit(child, caf::exit_reason::user_shutdown);
  }

  std::shared_ptr<Fleet> fleet_;
  Endpoints feeds_;
  std::vector<Device> devices_;
  TrackerActor tracker_;
  std::vector<caf::actor> children_;
  std::optional<ProgramLibrary> programs_;
  RequestList requests_;
  uint64_t last_number_ = 0;
  ClientWatch clients_{*this};
  Alarm alarm_{*this};
  Phase phase_ = Phase::kRunning;
  TimePoint drain_deadline_ = kNever;
  std::vector<ReplyPtr> shutdown_replies_;
};

}  // namespace

Endpoints SpawnService(caf::actor_system& system, const std::shared_ptr<Fleet>& fleet) {
  Endpoints endpoints;
  for (int replica = 0; replica < fleet->size(); ++replica) {
    endpoints.infeeds.push_back(SpawnInfeed(system, fleet, replica));
    endpoints.outfeeds.push_back(SpawnOutfeed(system, fleet, replica));
  }
  endpoints.service = system.spawn<Service>(fleet, endpoints);
  return endpoints;
}

}  // namespace chorus
