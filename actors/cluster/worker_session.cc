#include "chorus/actors/cluster/worker_session.h"

#include <unordered_map>

#include "chorus/actors/cluster/pusher.h"
#include "chorus/actors/feeds/feed_actors.h"
#include "chorus/actors/feeds/infeed.h"
#include "chorus/actors/feeds/outfeed.h"
#include "chorus/actors/service/service_actor.h"
#include "chorus/actors/support/fleet.h"
#include "chorus/runtime/collective/gloo/gloo_collectives.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/nccl_fabric.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::cluster {
namespace {

Answer ToAnswer(ReplyValue value) {
  return std::visit(
      []<class T>(T& content) -> Answer {
        if constexpr (std::is_constructible_v<Answer, std::in_place_type_t<T>>) {
          return std::move(content);
        } else {
          return Done();
        }
      },
      value);
}

// Ends a call with its answer.
class EndingReply final : public Reply {
 public:
  EndingReply(Link link, uint64_t id, std::optional<int> lane)
      : link_(std::move(link)), id_(id), lane_(lane) {}
  ~EndingReply() override { End(RuntimeStopped(), Done()); }

  void Send(ReplyValue value) override { End(absl::OkStatus(), ToAnswer(std::move(value))); }
  void Fail(const absl::Status& error) override { End(error, Done()); }
  void Dismiss() { ended_ = true; }

 private:
  void End(const absl::Status& status, Answer answer) {
    if (!std::exchange(ended_, true)) Tell(link_, Ended{id_, status, std::move(answer)}, lane_);
  }

  const Link link_;
  const uint64_t id_;
  const std::optional<int> lane_;
  bool ended_ = false;
};

// A call to the service, for as long as its work lasts.
struct OpenCall {
  /// Done once `request` is set, and once it has been answered.
  Event opened;
  Event accepted;
  std::weak_ptr<Request> request;
  Answer answer;
};

// If the service opens a Request, the call ends with that, which may be long after its answer.
class CallReply final : public Reply {
 public:
  CallReply(const Link& link, const Call& call, std::shared_ptr<OpenCall> state,
            std::shared_ptr<GlooCollectives> collectives)
      : link_(link),
        id_(call.id),
        mode_(call.mode),
        first_handle_(call.first_handle),
        clock_offset_(call.sent_ns - Tracer::Now()),
        state_(std::move(state)),
        collectives_(std::move(collectives)),
        direct_(link, call.id,
                std::holds_alternative<Shutdown>(call.request) ? std::optional(Link::kAfterAll)
                                                               : std::nullopt) {}

  void Attach(const RequestRef& request) override {
    direct_.Dismiss();
    request_ = request.get();
    request->number = id_;
    request->next_handle = first_handle_;
    request->rehearsal = mode_ == CallMode::kRehearsal;
    if (collectives_ != nullptr)
      request->collectives = collectives_->Begin(id_, request->cancellation());
    request->ended().When(
        Event::Stage::kDone, [link = link_, id = id_, state = state_, &end = request->ended()] {
          Tell(link, Ended{id, end.status(), std::exchange(state->answer, Done())});
        });
    state_->request = request;
    state_->opened.Complete(absl::OkStatus());
  }

  void Send(ReplyValue value) override {
    if (auto* const trace = std::get_if<Trace>(&value)) {
      for (TraceSpan& span : trace->spans)
        span.begin_ns += clock_offset_, span.end_ns += clock_offset_;
    }
    if (request_ == nullptr) return direct_.Send(std::move(value));
    state_->answer = ToAnswer(std::move(value));
    const bool on_feeds = request_->may_wait_on_feeds();
    if (mode_ == CallMode::kEarly || on_feeds) Tell(link_, Accepted{id_, state_->answer, on_feeds});
    state_->accepted.Complete(absl::OkStatus());
  }

  void Fail(const absl::Status& error) override { direct_.Fail(error); }

 private:
  const Link link_;
  const uint64_t id_;
  const CallMode mode_;
  const uint64_t first_handle_;
  const int64_t clock_offset_;
  const std::shared_ptr<OpenCall> state_;
  const std::shared_ptr<GlooCollectives> collectives_;
  EndingReply direct_;
  Request* request_ = nullptr;  // Which owns this reply.
};

template <class Feed, class Message>
void Serve(Feed& feed, Message& message, const Caller& caller, ReplyPtr reply) {
  if constexpr (requires { feed.On(message, caller, std::move(reply)); }) {
    feed.On(message, caller, std::move(reply));
  } else {
    reply->Fail(InvalidArgument("the request is for the other feed"));
  }
}

class Session final : public LinkListener {
 public:
  Session(Link link, std::shared_ptr<Fleet> fleet, Endpoints endpoints,
          std::shared_ptr<GlooCollectives> collectives, std::shared_ptr<Worker> closer,
          std::function<void(const std::string&)> warn)
      : link_(std::move(link)),
        fleet_(std::move(fleet)),
        endpoints_(std::move(endpoints)),
        collectives_(std::move(collectives)),
        closer_(std::move(closer)),
        warn_(std::move(warn)) {
    for (const std::unique_ptr<Replica>& replica : fleet_->replicas) {
      pushers_.push_back(
          std::make_shared<Pusher>(link_, *replica, endpoints_.outfeeds[replica->index()]));
    }
  }

  ~Session() override {
    Post(endpoints_.service, caf::exit_msg{nullptr, caf::exit_reason::user_shutdown});
    closer_->Submit(
        [fleet = std::move(fleet_), collectives = std::move(collectives_)] { fleet->Stop(); });
  }

  absl::Status OnFrame(Frame frame) override {
    ToWorker message;
    CHORUS_RETURN_IF_ERROR(Decode(frame, message));
    frame.clear();
    return std::visit([&](auto& content) { return On(content); }, message);
  }

  // An application that has merely gone is no news.
  void OnClosed(const absl::Status& cause) override {
    if (!absl::IsUnavailable(cause)) warn_(Cat("dropped an application: ", cause.message()));
  }

 private:
  absl::Status On(Call& call) {
    if (calls_.size() >= next_sweep_) {
      std::erase_if(calls_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * calls_.size() + 16;
    }
    const auto state = std::make_shared<OpenCall>();
    calls_[call.id] = state;
    const bool launch = std::holds_alternative<Execute>(call.request) ||
                        std::holds_alternative<RunOverFeeds>(call.request);
    Relayed relayed;
    relayed.reply = std::make_shared<ReplyPtr>(
        std::make_unique<CallReply>(link_, call, state, launch ? collectives_ : nullptr));
    std::visit([&](auto& request) { relayed.request = std::move(request); }, call.request);
    Post(endpoints_.service, std::move(relayed));
    return absl::OkStatus();
  }

  absl::Status On(FeedCall& call) {
    if (const auto* gone = std::get_if<ClientGone>(&call.request)) {
      return Visit(call.feed, [client = call.client, crashed = gone->crashed](auto& feed) {
        feed.ForgetClient(client, crashed);
        feed.Advance();
      });
    }
    if (const auto* grant = std::get_if<Grant>(&call.request)) {
      return Visit(call.feed, [grant = *grant](auto& feed) {
        if constexpr (requires { feed.On(grant); }) feed.On(grant);
      });
    }
    CHORUS_RETURN_IF_ERROR(fleet_->CheckReplica(call.feed.index));
    auto reply = std::make_shared<ReplyPtr>(
        std::make_unique<EndingReply>(link_, call.id, LaneOf(call.feed)));
    const Replica& replica = *fleet_->replicas[call.feed.index];
    if (const absl::Status health = replica.executor()->health(); !health.ok()) {
      (*reply)->Fail(
          Unavailable("the device of replica ", replica.number(), " is lost: ", health.message()));
      return absl::OkStatus();
    }
    const FeedId id = call.feed;
    return Visit(id, [pusher = pushers_[id.index], call = std::move(call),
                      reply]<class Feed>(Feed& feed) mutable {
      if constexpr (std::is_same_v<Feed, Outfeed>) {
        pusher->Flush();
        if (const auto* subscription = std::get_if<Subscription>(&call.request)) {
          Outfeed::Subscriber subscriber =
              pusher->Subscriber(call.id, call.client, subscription->credits);
          return feed.On(subscriber, std::move(*reply));
        }
      }
      const Caller caller = {.client = call.client, .ticket = {call.id}};
      std::visit([&](auto& request) { Serve(feed, request, caller, std::move(*reply)); },
                 call.request);
    });
  }

  absl::Status On(Abort& abort) {
    if (abort.cause.ok()) return InvalidArgument("malformed message: an abort has no cause");
    if (abort.feed) {
      return Visit(*abort.feed, [abort](auto& feed) {
        feed.Abort([&](const Caller& caller) { return caller.ticket.id == abort.id; }, abort.cause);
        feed.Advance();
      });
    }
    if (const std::string waits = absl::IsDeadlineExceeded(abort.cause) ? DescribeWaits() : "";
        !waits.empty()) {
      abort.cause = DeadlineExceeded(abort.cause.message(), ": ", waits);
    }
    const auto found = calls_.find(abort.id);
    if (const auto state = found != calls_.end() ? found->second.lock() : nullptr) {
      (abort.after_acceptance ? state->accepted : state->opened)
          .When(Event::Stage::kDone, [&call = *state, cause = abort.cause] {
            if (const RequestRef request = call.request.lock()) request->Cancel(cause);
          });
    }
    return absl::OkStatus();
  }

  // The service hears only of the waits between workers.
  std::string DescribeWaits() const {
    for (auto call = calls_.begin(); collectives_ == nullptr && call != calls_.end(); ++call) {
      const auto state = call->second.lock();
      const RequestRef request = state && state->opened.done() ? state->request.lock() : nullptr;
      if (request == nullptr || !request->published() || request->collectives == nullptr) continue;
      if (std::string waits = request->collectives->DescribeWaits(); !waits.empty()) return waits;
    }
    return {};
  }

  absl::Status On(PeerNotice& notice) {
    if (collectives_ == nullptr) return InvalidArgument("malformed message: there are no peers");
    const uint64_t launch = notice.launch;
    if (absl::Status cause = collectives_->Deliver(std::move(notice)); !cause.ok())
      Tell(link_, Stuck{launch, std::move(cause)});
    return absl::OkStatus();
  }

  template <class Visitor>
  absl::Status Visit(FeedId feed, Visitor visitor) {
    CHORUS_RETURN_IF_ERROR(fleet_->CheckReplica(feed.index));
    VisitFeed message;
    message.visit = [visitor = std::move(visitor)](std::variant<Infeed*, Outfeed*> any) mutable {
      std::visit([&](auto* state) { visitor(*state); }, any);
    };
    Post(feed.infeed ? endpoints_.infeeds[feed.index].address()
                     : endpoints_.outfeeds[feed.index].address(),
         std::move(message));
    return absl::OkStatus();
  }

  const Link link_;
  std::shared_ptr<Fleet> fleet_;
  const Endpoints endpoints_;
  // Null if this worker has all the replicas, which then use their platform's.
  std::shared_ptr<GlooCollectives> collectives_;
  const std::shared_ptr<Worker> closer_;
  const std::function<void(const std::string&)> warn_;
  std::vector<std::shared_ptr<Pusher>> pushers_;
  std::unordered_map<uint64_t, std::weak_ptr<OpenCall>> calls_;
  size_t next_sweep_ = 0;
};

RuntimeOptions OptionsFor(const WorkerOptions& own, const Hello& hello) {
  const Limits& limits = hello.limits;
  const int replicas = ShareOf(hello.worker, hello.workers, hello.replicas);
  const int fair_share = std::max(UsableCores() * replicas / hello.replicas_on_host, 1);
  // The service paces and limits requests over all workers.
  return {.platform = hello.platform,
          .replicas = replicas,
          .compiler = own.compiler,
          .kernels = own.kernels,
          .memory = hello.memory,
          .memory_limit = limits.memory_limit,
          .unified_memory_limit = limits.unified_memory_limit,
          .pinned_memory_limit = limits.pinned_memory_limit,
          .reclaim_timeout = limits.reclaim_timeout,
          .staging_bytes = limits.staging_bytes,
          .force_staging = limits.force_staging,
          .feed_items = limits.feed_items,
          .feed_bytes = limits.feed_bytes,
          .pace_after_requests = Shape::kMaxBytes,
          .max_unfinished_requests = Shape::kMaxBytes,
          .host_threads = own.host_threads != 0      ? own.host_threads
                          : limits.host_threads != 0 ? limits.host_threads
                                                     : fair_share};
}

absl::StatusOr<std::shared_ptr<GlooCollectives>> MakeCollectives(const Fleet& fleet,
                                                                 const WorkerOptions& options,
                                                                 const std::string& host,
                                                                 const Link& link) {
  GlooCollectives::Options mesh = {
      .host = host,
      .interface = options.interface,
      .replica_count = fleet.numbering.total,
      .notify = [link](PeerNotice notice) { Tell(link, std::move(notice)); }};
  for (const std::unique_ptr<Replica>& replica : fleet.replicas) {
    GlooCollectives::Member& member =
        mesh.members.emplace_back(GlooCollectives::Member{replica->number(), replica->executor()});
    if (member.executor->info().platform != "cuda") continue;
    const auto on_fallback = [warn = options.on_warning,
                              number = member.replica](const absl::Status& cause) {
      warn(Cat("collectives of replica ", number,
               " go through the host instead of NCCL: ", cause.message()));
    };
    absl::StatusOr<std::unique_ptr<Fabric>> fabric = MakeNcclFabric(*member.executor, on_fallback);
    if (fabric.ok()) {
      member.fabric = *std::move(fabric);
    } else {
      on_fallback(fabric.status());
    }
  }
  return GlooCollectives::Create(mesh);
}

}  // namespace

absl::Status OpenSession(caf::actor_system& system, const WorkerOptions& options,
                         const std::string& host, const Hello& hello, const Link& link,
                         std::shared_ptr<Worker> closer) {
  CHORUS_RETURN_IF_ERROR(Validate({.replicas = hello.replicas}));
  if (hello.worker < 0 || hello.worker >= hello.workers || hello.workers > hello.replicas ||
      hello.replicas_on_host < 1) {
    return InvalidArgument("there is no worker ", hello.worker, " of ", hello.workers, " for ",
                           hello.replicas, " replicas");
  }
  CHORUS_ASSIGN_OR_RETURN(
      const std::shared_ptr<Fleet> fleet,
      Fleet::Create(OptionsFor(options, hello),
                    {.numbering = {hello.worker, hello.workers, hello.replicas}}));
  absl::StatusOr<std::shared_ptr<GlooCollectives>> collectives = nullptr;
  if (hello.workers > 1) collectives = MakeCollectives(*fleet, options, host, link);
  if (!collectives.ok()) {
    fleet->Stop();
    return collectives.status();
  }
  link.Listen(std::make_shared<Session>(link, fleet, SpawnService(system, fleet),
                                        *std::move(collectives), std::move(closer),
                                        options.on_warning));
  return absl::OkStatus();
}

}  // namespace chorus::cluster
