#include "chorus/actors/service/service_actor.h"

#include <atomic>
#include <caf/actor_system.hpp>
#include <set>

#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/actors/service/program_library.h"
#include "chorus/actors/support/replicas.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/actors/tracker/submission.h"
#include "chorus/actors/tracker/tracker_actor.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/feed_loop_plan.h"

namespace chorus {
namespace {

// Handles and programs are numbered from 1 in a process's first runtime, and from far apart in the
// others, so that one's are unknown to another.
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
    // Before any client can reach them.
    const Attach attach = {{}, caf::actor_cast<caf::actor>(this)};
    for (const caf::actor& loader : deployment_.loaders) Post(loader, attach);
    TellFeeds(attach);
  }

  const char* name() const override { return "chorus.service"; }

  caf::behavior make_behavior() override {
    // They end in this order, since each needs those after it to finish its work.
    stages_ = {{tracker_}, {}, {deployment_.loaders.begin(), deployment_.loaders.end()}};
    for (const ReplicaActors& replica : deployment_.replicas) {
      stages_[1].insert({replica.infeed, replica.outfeed});
      stages_[2].insert(replica.device);
    }
    for (const std::set<caf::actor>& stage : stages_) {
      for (const caf::actor& child : stage) monitor(child);
    }
    set_down_handler([this](caf::down_msg& down) { OnDown(down); });
    set_exit_handler([this](caf::exit_msg& /*message*/) {
      StopNow();
      if (!on_workers_) return;
      for (const caf::actor& loader : deployment_.loaders) Post(loader, HangUp());
    });
    return Handlers(this, detail::ServiceProtocol::With<ServiceCall, RequestEnded, CatchUp, Loaded,
                                                        ClientEnded, Wakeup, Idle>());
  }

  void on_exit() override {
    if (programs_) programs_->StopLoads({}, CancelledByShutdown(), /*owner_ended=*/false);
    for (const std::set<caf::actor>& stage : std::exchange(stages_, {})) {
      for (const caf::actor& child : stage) Dismiss(child);
    }
    programs_.reset();
    for (const ReplyPtr& reply : std::exchange(shutdown_replies_, {})) reply->Send(Done());
    clients_.Clear();
    tracker_ = nullptr;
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
        detail::TypeList<Cancel, Shutdown, GetStatistics, StopTrace, Release>::kHas<Message>;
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
    Submit(caller, std::move(reply), Survey{programs_->size(), programs_->loads()});
  }

  void Serve(Execute& execute, const Caller& caller, ReplyPtr reply) {
    Place(programs_->Find(execute.program), execute, caller, std::move(reply));
  }

  void Serve(RunOverFeeds& run, const Caller& caller, ReplyPtr reply) {
    const auto loop = [&]() -> absl::StatusOr<std::shared_ptr<const LoadedProgram>> {
      CHORUS_ASSIGN_OR_RETURN(const auto step, programs_->Find(run.program));
      FeedBinding binding = {std::move(run.infeed_parameters), std::move(run.outfeed_results),
                             run.max_steps};
      CHORUS_ASSIGN_OR_RETURN(FeedLoopPlan plan,
                              FeedLoopPlan::Make(step->signature, step->needs, binding));
      return std::make_shared<LoadedProgram>(step->id, std::move(plan.signature), plan.needs,
                                             std::move(binding));
    };
    Execute execute = {.arguments = std::move(run.arguments),
                       .keep_arguments = run.keep_arguments,
                       .tag = std::move(run.tag),
                       .reply = run.reply,
                       .replicas = std::move(run.replicas),
                       .least_busy = run.least_busy,
                       .donations = std::move(run.donations)};
    Place(loop(), execute, caller, std::move(reply));
  }

  void Place(absl::StatusOr<std::shared_ptr<const LoadedProgram>> found, Execute& execute,
             const Caller& caller, ReplyPtr reply) {
    const absl::Status status =
        found.ok() ? CheckPlacement((*found)->signature, execute, replicas()) : found.status();
    if (!status.ok()) return reply->Fail(status);
    const ExecutionNeeds& needs = (*found)->needs;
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
    Submit(caller, std::move(reply), Execution{*std::move(found), std::move(execute)});
  }

  void Serve(HandOver& hand_over, const Caller& caller, ReplyPtr reply) {
    const ClientId to = clients_.Watch(hand_over.to);
    if (const absl::Status status = programs_->HandOver(hand_over.programs, caller.client, to);
        !status.ok())
      return reply->Fail(status);
    Submit(caller, std::move(reply), Reassign{std::move(hand_over.handles), to});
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
    Submit({}, nullptr, Drain());
  }

  void StopIfDrained() {
    if (phase_ != Phase::kDraining || !tracker_idle_ || programs_->loads() > 0) return;
    phase_ = Phase::kStopping;
    EndNextStage();
  }

  void StopNow() {
    phase_ = Phase::kStopping;
    drain_deadline_ = TimePoint::min();
    StopRequests({}, CancelledByShutdown());
    EndNextStage();
  }

  void EndNextStage() {
    const auto stage = std::ranges::find_if_not(stages_, &std::set<caf::actor>::empty);
    if (stage == stages_.end()) return quit();
    if (stage == stages_.begin()) return Submit({}, nullptr, Drain{.quit = true});
    const bool retire = stage == stages_.begin() + 1 && alarm_.now() < drain_deadline_;
    for (const caf::actor& child : *stage) retire ? Post(child, RetireFeed()) : Dismiss(child);
  }

  void OnDown(const caf::down_msg& down) {
    for (std::set<caf::actor>& stage : stages_) {
      if (stage.erase(caf::actor_cast<caf::actor>(down.source)) == 0) continue;
      // Nothing can go on without any one of them.
      if (phase_ != Phase::kStopping) return StopNow();
      if (stage.empty()) EndNextStage();
      return;
    }
    ClientEnded ended = clients_.Forget(down);
    On(ended);
  }

  Deployment deployment_;
  const int64_t max_unfinished_;
  const bool on_workers_;
  caf::actor tracker_;
  // The live children: the tracker, the feeds, and the devices and loaders.
  std::vector<std::set<caf::actor>> stages_;
  std::optional<ProgramLibrary> programs_;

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
