#include "chorus/actors/service/service_actor.h"

#include <atomic>
#include <caf/actor_system.hpp>
#include <set>

#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/actors/service/feed_registry.h"
#include "chorus/actors/service/program_library.h"
#include "chorus/actors/support/caf_internals.h"
#include "chorus/actors/support/replicas.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/actors/tracker/submission.h"
#include "chorus/actors/tracker/tracker_actor.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Handles, programs and feeds are numbered from 1 in a process's first runtime, and from far apart
// in the others, so that one's are unknown to another.
uint64_t NextFirstId() {
  static std::atomic<uint64_t> runtimes = 0;
  return (runtimes++ << 48) + 1;
}

Endpoints EndpointsOf(const caf::actor& service, const Deployment& deployment) {
  Endpoints endpoints = {caf::actor_cast<ServiceActor>(service)};
  for (const ReplicaActors& replica : deployment.replicas) {
    endpoints.infeeds.push_back(caf::actor_cast<InfeedActor>(replica.infeed));
    endpoints.outfeeds.push_back(caf::actor_cast<OutfeedActor>(replica.outfeed));
  }
  return endpoints;
}

absl::Status CheckPlacement(const ProgramSignature& program, const Execute& execute, int replicas) {
  CHORUS_RETURN_IF_ERROR(CheckReplicas(execute.replicas, replicas));
  const int64_t named = execute.replicas.empty() ? replicas : std::ssize(execute.replicas);
  const int wanted = program.replica_count;
  if (wanted == 0 || wanted == named || (execute.least_busy && wanted < named))
    return absl::OkStatus();
  return InvalidArgument(
      program.name, " is for ", wanted, wanted == 1 ? " replica" : " replicas", ", but ",
      execute.replicas.empty() ? Cat("the runtime has ", named, "; name those to run on")
                               : Cat("the request names ", named));
}

// Numbers requests and passes them to the tracker in that order. It owns the clients, programs and
// deadlines, checks placements, and supervises the other actors.
class Service final : public RuntimeActor {
 public:
  Service(caf::actor_config& config, const RuntimeOptions* options, Deployment deployment)
      : RuntimeActor(config),
        deployment_(std::move(deployment)),
        max_unfinished_(options->max_unfinished_requests),
        on_workers_(!options->workers.empty()) {
    const uint64_t first_id = NextFirstId();
    programs_.emplace(deployment_.loaders, replicas(), first_id, [this](const Caller& caller) {
      deadlines_.erase({caller.deadline, caller.request});
    });
    tracker_ = SpawnTracker(system(), *options, deployment_.replicas, first_id, address());
    pipelines_ = SpawnPipelines(system(), *options, address(), tracker_.address());
    feeds_.emplace(address(), pipelines_.address(), first_id);
    // Before any client can reach them.
    const Attach attach = {{}, caf::actor_cast<caf::actor>(this)};
    for (const caf::actor& loader : deployment_.loaders) Post(loader, attach);
    TellFeeds(attach);
  }

  const char* name() const override { return "chorus.service"; }

  caf::behavior make_behavior() override {
    // They end in this order, since each needs those after it to finish its work.
    tiers_ = {{tracker_}, {}, {deployment_.loaders.begin(), deployment_.loaders.end()}};
    tiers_[2].insert(pipelines_);
    for (const ReplicaActors& replica : deployment_.replicas) {
      tiers_[1].insert({replica.infeed, replica.outfeed});
      tiers_[2].insert(replica.device);
    }
    for (const std::set<caf::actor>& tier : tiers_) {
      for (const caf::actor& child : tier) monitor(child);
    }
    set_down_handler([this](caf::down_msg& down) { OnDown(down); });
    set_exit_handler([this](caf::exit_msg& /*message*/) {
      StopNow();
      if (!on_workers_) return;
      for (const caf::actor& loader : deployment_.loaders) Post(loader, HangUp());
    });
    return Handlers(
        this, detail::ServiceProtocol::With<ServiceCall, RequestEnded, CatchUp, Loaded, ClientEnded,
                                            Wakeup, Idle, PipelinesIdle>());
  }

  void on_exit() override {
    if (programs_) programs_->StopLoads({}, CancelledByShutdown(), /*owner_ended=*/false);
    for (const std::set<caf::actor>& tier : std::exchange(tiers_, {})) {
      for (const caf::actor& child : tier) Dismiss(child);
    }
    programs_.reset();
    for (const ReplyPtr& reply : std::exchange(shutdown_replies_, {})) reply->Send(Done());
    clients_.Clear();
    tracker_ = pipelines_ = nullptr;
    feeds_.reset();
    deployment_ = {};
  }

  template <class Message>
  void On(Message& message, ReplyPtr reply) {
    Take(message, clients_.WatchSender(), std::move(reply));
  }
  void On(ServiceCall& call) {
    std::visit([&](auto& message) { Take(message, call.client, std::move(call.reply)); },
               call.request);
  }

  void On(ClientEnded& ended) {
    if (ended.client == kNoClient) return;
    feeds_->ForgetClient(ended);
    StopRequests({Selector::kClient, ended.client}, CancelledWithClient(), /*owner_ended=*/true);
    programs_->RemoveOwnedBy(ended.client);
  }
  void On(RequestEnded& ended) { deadlines_.erase({ended.deadline, ended.request}); }
  void On(CatchUp& catch_up) {
    Submit({.request = ++last_request_}, std::move(catch_up.reply), Probe{catch_up.replica});
  }
  void On(Loaded& loaded) {
    programs_->On(loaded);
    StopIfDrained();
  }
  void On(PipelinesIdle& /*message*/) {
    if (phase_ == Phase::kDraining) Submit({}, nullptr, Drain());
  }
  void On(Idle& /*message*/) {
    tracker_idle_ = true;
    StopIfDrained();
  }

  void On(Wakeup& /*message*/) {
    if (!alarm_.Rang()) return;
    const TimePoint now = alarm_.now();
    // Newest first, so that work behind a stopped request does not start in its place.
    std::set<RequestId, std::greater<>> expired;
    for (; !deadlines_.empty() && deadlines_.begin()->first <= now;
         deadlines_.erase(deadlines_.begin()))
      expired.insert(deadlines_.begin()->second);
    for (const RequestId request : expired)
      StopRequests({Selector::kRequest, request}, DeadlineExceeded("the timeout has passed"));
    if (drain_deadline_ <= now) return StopNow();
    alarm_.Set(std::min(drain_deadline_, deadlines_.empty() ? kNever : deadlines_.begin()->first));
  }

 private:
  enum class Phase : uint8_t { kRunning, kDraining, kStopping };

  int replicas() const { return static_cast<int>(deployment_.replicas.size()); }

  template <class Message>
  void Take(Message& message, ClientId client, ReplyPtr reply) {
    constexpr bool kServedWhileDraining =
        detail::TypeList<Cancel, Shutdown, GetStatistics, StopTrace, Release, ReadFeed,
                         ReleaseFeed>::kHas<Message>;
    if (phase_ == Phase::kStopping || (phase_ == Phase::kDraining && !kServedWhileDraining))
      return reply->Fail(RuntimeStopped());
    if constexpr (requires { message.control; }) {
      if (message.control.timeout <= absl::ZeroDuration())
        return reply->Fail(DeadlineExceeded("the timeout had passed when the request arrived"));
    }
    Caller caller = CallerOf(message, client, alarm_);
    caller.request = ++last_request_;
    Serve(message, caller, std::move(reply));
  }

  void WatchDeadline(const Caller& caller) {
    if (caller.deadline == kNever) return;
    deadlines_.emplace(caller.deadline, caller.request);
    alarm_.Set(caller.deadline);
  }

  template <class Content>
  void Submit(const Caller& caller, ReplyPtr reply, Content&& content) {
    WatchDeadline(caller);
    Post(tracker_, Submission{{}, caller, std::move(reply), std::forward<Content>(content)});
  }

  template <class Message>
  void TellFeeds(const Message& message) const {
    for (const ReplicaActors& replica : deployment_.replicas) {
      Post(replica.infeed, message);
      Post(replica.outfeed, message);
    }
  }

  // Requests that the tracker serves.

  template <class Message>
  void Serve(Message& message, const Caller& caller, ReplyPtr reply) {
    Submit(caller, std::move(reply), std::move(message));
  }

  void Serve(GetStatistics& /*message*/, const Caller& caller, ReplyPtr reply) {
    const Survey survey = {programs_->size(), programs_->loads()};
    if (feeds_->in_use()) return feeds_->Tell(survey, caller, std::move(reply));
    Submit(caller, std::move(reply), survey);
  }

  // Executions.

  template <class Request>
    requires detail::TypeList<Execute, Invoke, RunOverFeeds>::kHas<Request>
  void Serve(Request& request, const Caller& caller, ReplyPtr reply) {
    const absl::Status status = [&] {
      CHORUS_ASSIGN_OR_RETURN(const BoundProgram* program, programs_->Find(request.program));
      CHORUS_ASSIGN_OR_RETURN(auto prepared, program->Prepare(request));
      if constexpr (std::is_same_v<Request, RunOverFeeds>) {
        if (request.input == FeedId() && request.output == FeedId())
          return Place(prepared.execution, caller, reply);
        return PlaceStage(request, program->code(), prepared, caller, reply);
      } else {
        return Place(prepared, caller, reply);
      }
    }();
    if (!status.ok()) reply->Fail(status);
  }

  // Each takes `reply` unless it fails.
  template <class Kind>
  absl::Status Place(Kind& execution, const Caller& caller, ReplyPtr& reply) {
    const Execute& execute = execution.execute;
    CHORUS_RETURN_IF_ERROR(CheckPlacement(execution.program->signature, execute, replicas()));
    const ExecutionNeeds& needs = execution.program->needs;
    if (needs.uses_feeds()) {
      const RunRequested notice = {{},
                                   caller.request,
                                   caller.client,
                                   {current_sender() ? current_sender()->address() : nullptr}};
      for (int rank = 0;
           rank < (execute.replicas.empty() ? replicas() : std::ssize(execute.replicas)); ++rank) {
        const ReplicaActors& replica =
            deployment_.replicas[execute.replicas.empty() ? rank : execute.replicas[rank]];
        if (needs.infeed) Post(replica.infeed, notice);
        if (needs.outfeed) Post(replica.outfeed, notice);
      }
    }
    Submit(caller, std::move(reply), std::move(execution));
    return absl::OkStatus();
  }

  absl::Status PlaceStage(const RunOverFeeds& run, const std::shared_ptr<const LoadedProgram>& step,
                          BoundProgram::Loop& loop, Caller caller, ReplyPtr& reply) {
    const Execute& execute = loop.execution.execute;
    CHORUS_RETURN_IF_ERROR(CheckPlacement(step->signature, execute, replicas()));
    CHORUS_RETURN_IF_ERROR(feeds_->Check(run, *step, loop.plan));
    const ClientId stage = NewClientId(system());
    WatchDeadline(caller);
    ReplyPtr started = feeds_->Start({step, std::move(loop.plan), run.input, run.output, run.reply,
                                      execute.least_busy || !execute.replicas.empty(), stage},
                                     caller, std::move(reply));
    // The tracker takes the arguments in order with the sender's other requests. The deadline
    // outlasts that.
    caller.deadline = kNever;
    Submit(caller, std::move(started), StageStart{std::move(loop.execution), stage});
    return absl::OkStatus();
  }

  // Opened feeds.

  void Serve(OpenFeed& open, const Caller& caller, ReplyPtr reply) {
    feeds_->Open(open, caller, std::move(reply));
  }

  template <class Request>
    requires detail::TypeList<WriteFeed, ReadFeed, CloseFeed, ReleaseFeed>::kHas<Request>
  void Serve(Request& request, const Caller& caller, ReplyPtr reply) {
    if (const absl::Status status = feeds_->Check(request.feed); !status.ok())
      return reply->Fail(status);
    if (std::is_same_v<Request, ReleaseFeed>)
      return feeds_->Release(request.feed, std::move(reply));
    WatchDeadline(caller);
    feeds_->Tell(std::move(request), caller, std::move(reply));
  }

  // Ownership.

  void Serve(HandOver& given, const Caller& caller, ReplyPtr reply) {
    HandOverTo hand_over = {std::move(given.handles), std::move(given.programs),
                            std::move(given.feeds), clients_.Watch(given.to)};
    Serve(hand_over, caller, std::move(reply));
  }

  void Serve(HandOverTo& hand_over, const Caller& caller, ReplyPtr reply) {
    absl::Status status;
    for (const FeedId feed : hand_over.feeds) status.Update(feeds_->Check(feed));
    if (status.ok()) status = programs_->HandOver(hand_over.programs, caller.client, hand_over.to);
    if (!status.ok()) return reply->Fail(status);
    for (const FeedId feed : hand_over.feeds) feeds_->SetOwner(feed, hand_over.to);
    feeds_->Tell(Reassign{.to = hand_over.to}, caller);
    Submit(caller, std::move(reply), Reassign{std::move(hand_over.handles), hand_over.to});
  }

  // Programs.

  void Serve(LoadProgram& load, const Caller& caller, ReplyPtr reply) {
    if (load.replica_count < 0 || load.replica_count > replicas()) {
      return reply->Fail(InvalidArgument("replica_count is ", load.replica_count,
                                         ", but the runtime has ", replicas(), " replicas"));
    }
    if (programs_->LoadsOf(caller.client) >= max_unfinished_) {
      return reply->Fail(ResourceExhausted("this client has ", max_unfinished_,
                                           " loads unfinished, which is max_unfinished_requests"));
    }
    if (load.replica_count == 0) load.replica_count = replicas();
    WatchDeadline(caller);
    programs_->Start(std::move(load), caller, std::move(reply));
  }
  void Serve(LoadKernel& load, const Caller& caller, ReplyPtr reply) {
    programs_->Start(std::move(load), caller, std::move(reply));
  }
  void Serve(RegisterKernel& kernel, const Caller& /*caller*/, ReplyPtr reply) {
    Post(deployment_.loaders[0], AddKernel{{}, std::move(kernel), std::move(reply)});
  }
  void Serve(Bind& bind, const Caller& caller, ReplyPtr reply) {
    absl::StatusOr<Program> program = programs_->Bind(bind, caller.client);
    program.ok() ? reply->Send(*std::move(program)) : reply->Fail(program.status());
  }
  void Serve(Unload& unload, const Caller& /*caller*/, ReplyPtr reply) {
    reply->Finish(programs_->Remove(unload.program));
  }

  void Serve(GetEndpoints& /*message*/, const Caller& /*caller*/, ReplyPtr reply) {
    SendEndpoints(*reply, EndpointsOf(caf::actor_cast<caf::actor>(this), deployment_));
  }

  // Stopping work.

  void Serve(Cancel& cancel, const Caller& caller, ReplyPtr reply) {
    const Selector selector = Selector::For(cancel, caller.client);
    StopRequests(selector, CancelledOnRequest());
    TellFeeds(StopWaiting{{}, selector, CancelledOnRequest()});
    reply->Send(Done());
  }

  void StopRequests(const Selector& selector, const absl::Status& cause, bool owner_ended = false) {
    programs_->StopLoads(selector, cause, owner_ended);
    // This is first, so that a stage knows why the tracker stops its start.
    if (!owner_ended) feeds_->Tell(Stop{selector, cause});
    Submit({}, nullptr, Stop{selector, cause, owner_ended});
    StopIfDrained();
  }

  // Supervision and shutdown.

  void Serve(Shutdown& shutdown, const Caller& /*caller*/, ReplyPtr reply) {
    shutdown_replies_.push_back(std::move(reply));
    drain_deadline_ = std::min(drain_deadline_, After(alarm_.now(), shutdown.drain));
    if (drain_deadline_ <= alarm_.now()) return StopNow();
    alarm_.Set(drain_deadline_);
    if (std::exchange(phase_, Phase::kDraining) == Phase::kDraining) return;
    TellFeeds(DrainFeed());
    // The tracker is idle between the steps of a pipeline, so those drain first.
    feeds_->in_use() ? feeds_->Tell(Drain()) : Submit({}, nullptr, Drain());
  }

  void StopIfDrained() {
    if (phase_ != Phase::kDraining || !tracker_idle_ || programs_->loads() > 0) return;
    phase_ = Phase::kStopping;
    EndNextTier();
  }

  void StopNow() {
    phase_ = Phase::kStopping;
    drain_deadline_ = TimePoint::min();
    StopRequests({}, CancelledByShutdown());
    EndNextTier();
  }

  void EndNextTier() {
    const auto tier = std::ranges::find_if_not(tiers_, &std::set<caf::actor>::empty);
    if (tier == tiers_.end()) return quit();
    if (tier == tiers_.begin()) return Submit({}, nullptr, Drain{.quit = true});
    const bool retire = tier == tiers_.begin() + 1 && alarm_.now() < drain_deadline_;
    for (const caf::actor& child : *tier) retire ? Post(child, RetireFeed()) : Dismiss(child);
  }

  void OnDown(const caf::down_msg& down) {
    for (std::set<caf::actor>& tier : tiers_) {
      if (tier.erase(caf::actor_cast<caf::actor>(down.source)) == 0) continue;
      // Nothing can go on without any one of them.
      if (phase_ != Phase::kStopping) return StopNow();
      if (tier.empty()) EndNextTier();
      return;
    }
    ClientEnded ended = clients_.Forget(down);
    On(ended);
  }

  Deployment deployment_;
  const int64_t max_unfinished_;
  const bool on_workers_;
  caf::actor tracker_;
  caf::actor pipelines_;
  // The live children: the tracker, the replicas' feeds, and all the others.
  std::vector<std::set<caf::actor>> tiers_;
  std::optional<ProgramLibrary> programs_;
  std::optional<FeedRegistry> feeds_;

  RequestId last_request_ = 0;
  std::set<std::pair<TimePoint, RequestId>> deadlines_;
  ClientWatch clients_{*this};
  Alarm alarm_{*this};

  Phase phase_ = Phase::kRunning;
  bool tracker_idle_ = false;
  TimePoint drain_deadline_ = kNever;
  std::vector<ReplyPtr> shutdown_replies_;
};

}  // namespace

Endpoints SpawnService(caf::actor_system& system, const RuntimeOptions& options,
                       Deployment deployment) {
  return EndpointsOf(system.spawn<Service>(&options, deployment), deployment);
}

}  // namespace chorus
