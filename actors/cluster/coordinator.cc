// Taking requests in, the workers' comings and goings, statistics, traces and shutdown.

#include "chorus/actors/cluster/coordinator.h"

#include <numeric>

#include "chorus/actors/support/fleet.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

class IgnoredReply final : public Reply {
  void Send(ReplyValue /*value*/) override {}
  void Fail(const absl::Status& /*error*/) override {}
};

}  // namespace

Coordinator::Coordinator(const RuntimeOptions& options, std::vector<Link> links, Hooks hooks)
    : replicas_(options.replicas),
      hooks_(std::move(hooks)),
      directory_(NextFirstId()),
      dispatcher_(options, std::move(links), hooks_.clock),
      members_(workers()) {}

Coordinator::~Coordinator() {
  for (int worker = 0; worker < workers(); ++worker)
    dispatcher_.link(worker).Close(RuntimeStopped());
  dispatcher_.Abandon(CancelledByShutdown());
  EndSubscriptions(std::nullopt, CancelledByShutdown());
  for (const ReplyPtr& reply : shutdown_replies_) reply->Send(Done());
}

std::vector<int> Coordinator::WorkersOf(std::optional<int> replica) const {
  std::vector<int> chosen(replica ? 1 : workers());
  std::iota(chosen.begin(), chosen.end(), replica ? WorkerOf(*replica) : 0);
  return chosen;
}

absl::Status Coordinator::CheckHealth(std::optional<int> replica) const {
  if (replica && (*replica < 0 || *replica >= replicas_))
    return InvalidArgument("there is no replica ", *replica, "; the runtime has ", replicas_);
  if (replica) return members_[WorkerOf(*replica)].health;
  for (const Member& member : members_) CHORUS_RETURN_IF_ERROR(member.health);
  return absl::OkStatus();
}

void Coordinator::On(Request& request, const Caller& caller, ReplyPtr reply) {
  std::visit([&](auto& message) { Serve(message, caller, std::move(reply)); }, request);
}

template <class Message>
void Coordinator::Serve(Message& message, const Caller& caller, ReplyPtr reply) {
  if (!shutdown_replies_.empty() &&
      !detail::TypeList<GetStatistics, StopTrace, Release>::kHas<Message>) {
    return RefuseWhileDraining(std::move(reply));
  }
  Task task = {.reply = std::move(reply), .caller = caller};
  if constexpr (requires { message.control; }) {
    if (message.control.timeout <= absl::ZeroDuration())
      return task.reply->Fail(DeadlineExceeded("the timeout had passed when the request arrived"));
    task.stoppable = true;
    // Deadlines and tickets are dealt with here, for all the workers at once.
    if constexpr (!requires { message.program; }) message.control = {};
  }
  task.start = [this, message = std::move(message)](Task& own) mutable {
    return Start(own, message);
  };
  dispatcher_.Submit(std::move(task));
}

void Coordinator::InTurn(ReplyPtr reply, std::function<absl::Status(Task&)> start) {
  if (reply == nullptr) reply = std::make_unique<IgnoredReply>();
  dispatcher_.Submit({.reply = std::move(reply), .start = std::move(start)});
}

void Coordinator::SendToHealthy(Task& task, const ServiceRequest& request) {
  task.tolerant = true;
  for (int worker = 0; worker < workers(); ++worker) {
    if (members_[worker].health.ok()) dispatcher_.Send(task, worker, request);
  }
}

// Clients.

void Coordinator::Serve(Cancel& cancel, const Caller& caller, ReplyPtr reply) {
  dispatcher_.AbortWhere([&](Task& task) { return task.caller.MatchedBy(cancel, caller.client); },
                         CancelledOnRequest());
  reply->Send(Done());
}

void Coordinator::HandOver(const std::vector<Handle>& handles,
                           const std::vector<ProgramId>& programs, ClientId from, ClientId to,
                           ReplyPtr reply) {
  if (!shutdown_replies_.empty()) return RefuseWhileDraining(std::move(reply));
  const absl::Status status = directory_.SetOwner(handles, programs, to);
  if (status.ok() && from != kNoClient) {
    dispatcher_.ForEach([&](Task& task) {
      if (task.caller.client == from && !task.feed) task.caller.client = to;
    });
  }
  reply->Finish(status);
}

void Coordinator::ForgetClient(ClientId client, bool crashed) {
  ForgetFeedClient(client, crashed);
  dispatcher_.ForEach([&](Task& task) {
    if (task.caller.client != client) return;
    task.caller.client = kNoClient;
    task.orphaned = true;
  });
  dispatcher_.AbortWhere([](Task& task) { return task.orphaned && !task.feed; }, ClientEnded());
  // Others' requests that came earlier may use what it owned. Its id may be reused meanwhile.
  InTurn(nullptr, [this, handles = directory_.HandlesOf(client),
                   programs = directory_.ProgramsOf(client)](Task& task) {
    Remove(handles, Directory::Fate::kOwnerEnded).IgnoreError();
    for (const ProgramId id : programs) {
      Unload unload = {id};
      Start(task, unload).IgnoreError();
    }
    return absl::OkStatus();
  });
}

// Workers.

void Coordinator::On(int worker, ToService& message) {
  std::visit(
      [&]<class Content>(Content& content) {
        if constexpr (std::is_same_v<Content, Pushed>) {
          On(worker, content);
        } else {
          dispatcher_.On(worker, content);
        }
      },
      message);
}

void Coordinator::OnLost(int worker, const absl::Status& cause) {
  Member& member = members_[worker];
  member.epoch = ++epoch_;
  member.health = member.loss =
      Unavailable("worker ", dispatcher_.address(worker), " is lost: ", cause.message());
  EndSubscriptions(worker, member.loss);
  dispatcher_.OnLost(worker, member.loss);
  hooks_.redial(worker);
}

void Coordinator::OnRejoined(int worker, Link link) {
  if (!shutdown_replies_.empty()) return link.Close(RuntimeStopped());
  dispatcher_.link(worker) = std::move(link);
  Member& member = members_[worker];
  ++member.rejoins;
  member.programs_missing = directory_.programs().size();
  if (member.programs_missing == 0) member.health = absl::OkStatus();
  for (const auto& [id, program] : directory_.programs()) Reload(worker, {id});
}

absl::Status Coordinator::Start(Task& task, ResetDevice& reset) {
  CHORUS_RETURN_IF_ERROR(CheckHealth(reset.replica));
  dispatcher_.Send(task, WorkerOf(reset.replica), ResetDevice{IndexOf(reset.replica)});
  return absl::OkStatus();
}

// Watching.

absl::Status Coordinator::Start(Task& task, GetStatistics& get) {
  // Requests that end while the workers are asked may still show in their figures.
  task.conclude = [this, before = dispatcher_.unfinished()](Task& done) {
    Statistics statistics = Merge(done);
    statistics.unfinished_requests = std::max(before, dispatcher_.unfinished());
    return statistics;
  };
  SendToHealthy(task, get);
  return absl::OkStatus();
}

Statistics Coordinator::Merge(const Task& task) const {
  Statistics merged = {.replicas = std::vector<ReplicaStatistics>(replicas_)};
  std::map<std::string, int64_t> bytes;
  for (const Task::Part& part : task.parts) {
    const auto* const own = std::get_if<Statistics>(&part.answer);
    if (own == nullptr) continue;
    for (const TagStatistics& tag : own->tags) bytes[tag.tag] += tag.bytes;
    int replica = part.worker;
    for (auto next = own->replicas.begin(); next != own->replicas.end() && replica < replicas_;
         replica += workers()) {
      merged.replicas[replica] = *next++;
    }
  }
  for (int replica = 0; replica < replicas_; ++replica) {
    ReplicaStatistics& figures = merged.replicas[replica];
    const Member& member = members_[WorkerOf(replica)];
    if (figures.device.empty()) figures.health = member.loss.ok() ? RuntimeStopped() : member.loss;
    figures.device = Cat(figures.device.empty() ? "none" : figures.device, " at ",
                         dispatcher_.address(WorkerOf(replica)));
    figures.restarts += member.rejoins;
  }
  directory_.Count(bytes, merged);
  return merged;
}

absl::Status Coordinator::Start(Task& task, StartTrace& start) {
  task.conclude = [](Task&) { return Done(); };
  SendToHealthy(task, StartTrace{start.max_spans / workers()});
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, StopTrace& stop) {
  task.conclude = [](Task& done) {
    Trace merged;
    for (Task::Part& part : done.parts) {
      auto* const own = std::get_if<Trace>(&part.answer);
      if (own == nullptr) continue;
      merged.dropped += own->dropped;
      for (TraceSpan& span : own->spans) {
        if (span.track == "service") span.track = Cat("service of worker ", part.worker);
        merged.spans.push_back(std::move(span));
      }
    }
    return merged;
  };
  SendToHealthy(task, stop);
  return absl::OkStatus();
}

// Shutdown.

void Coordinator::Serve(Shutdown& shutdown, const Caller& /*caller*/, ReplyPtr reply) {
  shutdown_replies_.push_back(std::move(reply));
  drain_deadline_ = std::min(drain_deadline_, After(dispatcher_.now(), shutdown.drain));
  OnAlarm();
  InTurn(nullptr, [this](Task& task) {
    SendToHealthy(task, Shutdown{drain_deadline_ == kNever
                                     ? absl::InfiniteDuration()
                                     : absl::FromChrono(drain_deadline_ - dispatcher_.now())});
    return absl::OkStatus();
  });
}

// The refusal makes a round trip, so that whoever gets it knows that the workers have heard too.
void Coordinator::RefuseWhileDraining(ReplyPtr reply) {
  InTurn(std::move(reply), [this](Task& task) {
    task.conclude = [](Task&) { return RuntimeStopped(); };
    SendToHealthy(task, Release());
    return absl::OkStatus();
  });
}

void Coordinator::OnAlarm() {
  dispatcher_.ApplyDeadlines();
  if (drain_deadline_ > dispatcher_.now()) return hooks_.clock.set_alarm(drain_deadline_);
  dispatcher_.AbortWhere([](Task&) { return true; }, CancelledByShutdown());
}

}  // namespace chorus::cluster
