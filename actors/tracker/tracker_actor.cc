#include "chorus/actors/tracker/tracker_actor.h"

#include <caf/actor_system.hpp>
#include <deque>

#include "chorus/actors/support/runtime_actor.h"
#include "chorus/actors/tracker/admission.h"
#include "chorus/actors/tracker/memory_queue.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

class Tracker final : public RuntimeActor {
 public:
  Tracker(caf::actor_config& config, const RuntimeOptions* options,
          const std::vector<ReplicaActors>* replicas, uint64_t first_handle,
          caf::actor_addr service)
      : RuntimeActor(config),
        service_(std::move(service)),
        reclaim_timeout_(options->reclaim_timeout),
        max_unfinished_(options->max_unfinished_requests),
        saturated_(replicas->size()) {
    std::vector<ReplicaInfo> infos;
    for (const ReplicaActors& replica : *replicas) {
      devices_.push_back(replica.device);
      infos.push_back(replica.info);
    }
    ledger_.emplace(*options, infos, first_handle, Waker(address()));
    requests_.emplace(*ledger_, *options, [this](const Caller& caller) { NoteEnd(caller); });
  }

  const char* name() const override { return "chorus.tracker"; }

  caf::behavior make_behavior() override {
    for (const caf::actor& device : devices_) {
      Post(device, ReportTo{{}, caf::actor_cast<caf::actor>(this)});
      monitor(device);
    }
    set_down_handler([this](caf::down_msg& down) { OnDeviceDown(down.source); });
    return Handlers(this, detail::TypeList<Submission, FromDevice, Wakeup>());
  }

  void on_exit() override {
    intake_.clear();
    waiting_ = {};
    requests_.reset();
    ledger_.reset();
    devices_.clear();
  }

  void On(Submission& submission) {
    if (probe_ || !Take(submission)) intake_.push_back(std::move(submission));
    Resume();
  }

  void On(FromDevice& message) {
    command::Report& report = message.report;
    if (report.health) OnHealth(report.replica, *report.health);
    for (const RequestId id : report.ready) requests_->OnReady(report.replica, id);
    for (command::Completion& completion : report.completions) Complete(report.replica, completion);
    Resume();
  }

  void On(Wakeup& /*message*/) {
    alarm_.Rang();
    ledger_->leases.Collect();
    Resume();
  }

 private:
  enum class Outcome : uint8_t { kSettled, kShortOfMemory, kAtLimit };

  // False if the submission must be offered again once `probe_` has completed.
  bool Take(Submission& submission) {
    return std::visit([&](auto& content) { return Take(submission, content); }, submission.content);
  }

  bool Take(Submission& submission, TrackedRequest& request) {
    const Caller& caller = submission.caller;
    if (auto* survey = std::get_if<Survey>(&request))
      survey->unfinished_elsewhere += waiting_.size();
    std::optional<TimePoint> patience;
    if (waiting_.empty() || !waiting_.MustWait(caller.client, request)) {
      const Outcome outcome = TryAdmit(caller, submission.reply, request, patience);
      if (outcome != Outcome::kShortOfMemory) return outcome == Outcome::kSettled;
    }
    if (caller.controlled && waiting_.CountOf(caller.client) >= max_unfinished_) {
      Refuse(caller, *submission.reply,
             ResourceExhausted("this client has ", max_unfinished_,
                               " requests waiting for memory, which is max_unfinished_requests"));
    } else {
      waiting_.Add({caller, std::move(submission.reply), std::move(request), patience});
    }
    return true;
  }

  bool Take(Submission& /*submission*/, Stop& stop) {
    for (const MemoryQueue::Entry& entry : waiting_.Take(stop.selector, stop.owner_ended))
      Refuse(entry.caller, *entry.reply, stop.cause);
    // A HandOver that was behind those must happen before its sender's work and handles go.
    if (stop.owner_ended) RetryWaiting();
    requests_->Stop(stop.selector, stop.cause, stop.owner_ended);
    if (!stop.owner_ended) return true;
    ledger_->handles.RemoveOwnedBy(stop.selector.id);
    ledger_->stages.erase(stop.selector.id);
    return true;
  }

  bool Take(Submission& /*submission*/, Drain& drain) {
    drain_ = drain;
    return true;
  }

  // Admits or refuses a request, unless it should wait. `patience` is when it stops waiting for
  // memory, and is set the first time that it must.
  Outcome TryAdmit(const Caller& caller, ReplyPtr& reply, TrackedRequest& request,
                   std::optional<TimePoint>& patience) {
    ledger_->leases.Collect();
    std::optional<TrackRecorder> span;
    if (caller.controlled && ledger_->tracer.enabled())
      span.emplace(ledger_->tracer, kTrack).Begin("request", "request", caller.request);
    std::optional<Admission> admission(std::in_place, *ledger_, *requests_, caller);
    absl::Status status =
        std::visit([&](auto& content) { return Admit(*admission, content); }, request);
    if (status.ok()) {
      admission->Start(std::move(reply));
      return Outcome::kSettled;
    }
    const std::optional<Admission::Shortage> shortage = admission->shortage();
    const std::optional<int> full = admission->replica_at_limit();
    admission.reset();
    if (full && StartProbe(*full)) return Outcome::kAtLimit;
    if (shortage && WorthWaiting(*shortage, patience)) return Outcome::kShortOfMemory;
    Refuse(caller, *reply, shortage ? OutOfMemory(*shortage) : status);
    return Outcome::kSettled;
  }

  void Refuse(const Caller& caller, Reply& reply, const absl::Status& cause) {
    NoteEnd(caller);
    reply.Fail(cause);
  }

  void NoteEnd(const Caller& caller) {
    if (caller.deadline != kNever)
      Post(service_, RequestEnded{{}, caller.deadline, caller.request});
  }

  bool WorthWaiting(const Admission::Shortage& shortage, std::optional<TimePoint>& patience) {
    const Account& account = ledger_->accounts[shortage.replica];
    if (shortage.bytes >
            account.budget(shortage.kind).limit() - account.held_bytes(shortage.kind) ||
        !requests_->SomethingWillEnd(shortage.replica)) {
      return false;
    }
    if (!patience) patience = After(alarm_.now(), reclaim_timeout_);
    if (alarm_.now() >= *patience) return false;
    alarm_.Set(*patience);
    return true;
  }

  absl::Status OutOfMemory(const Admission::Shortage& shortage) {
    const auto& [replica, kind, bytes] = shortage;
    const Budget& budget = ledger_->accounts[replica].budget(kind);
    const std::string largest = ledger_->handles.DescribeLargest(replica, kind);
    return ResourceExhausted("out of ", Name(kind), " memory on replica ", replica,
                             ": the request needs at least ", bytes, " bytes, with ",
                             budget.in_use(), " in use and a limit of ", budget.limit(),
                             largest.empty() ? "" : ". The largest live values: ", largest);
  }

  // A burst of requests can reach a client's limit merely because the device's actor has not had a
  // turn. So before any is refused, the intake pauses until that actor has read its mail. False if
  // this has been tried and nothing has completed since, or if it would mean waiting for a network.
  bool StartProbe(int replica) {
    if (probe_) return true;
    if (saturated_[replica] || ledger_->accounts[replica].worker) return false;
    saturated_[replica] = true;
    Admission admission(*ledger_, *requests_, {.request = probe_.emplace(ledger_->next_request++)});
    admission.AddPart(replica, command::Wait());
    admission.Start(nullptr);
    return true;
  }

  void Complete(int replica, command::Completion& completion) {
    if (completion.request == probe_) {
      probe_.reset();
    } else {
      saturated_[replica] = false;
    }
    requests_->OnCompletion(replica, completion);
  }

  void OnHealth(int replica, const absl::Status& health) {
    Account& account = ledger_->accounts[replica];
    account.health = health;
    if (health.ok()) return static_cast<void>(++account.restarts);
    LoseDevice(*ledger_, *requests_, replica, health);
    // Any order has a device check its own health, and others may share this one's hardware.
    for (Account& other : ledger_->accounts) {
      if (other.worker == account.worker && other.health.ok()) other.orders();
    }
  }

  void OnDeviceDown(const caf::actor_addr& device) {
    for (int replica = 0; replica < std::ssize(devices_); ++replica) {
      if (devices_[replica] != device) continue;
      devices_[replica] = nullptr;
      OnHealth(replica, RuntimeStopped());
      ledger_->accounts[replica].orders();
    }
    Resume();
  }

  void RetryWaiting() {
    waiting_.Retry([&](MemoryQueue::Entry& entry) {
      return TryAdmit(entry.caller, entry.reply, entry.request, entry.patience) ==
             Outcome::kSettled;
    });
  }

  // Ends every handler, so that what has been waiting goes before what comes next.
  void Resume() {
    if (!waiting_.empty()) RetryWaiting();
    while (!probe_ && !intake_.empty() && Take(intake_.front())) intake_.pop_front();
  }

  void AfterMessages() override {
    while (!SendOrders()) Resume();
    if (!drain_ || !requests_->empty() || !waiting_.empty()) return;
    if (drain_->quit) return quit();
    drain_.reset();
    Post(service_, Idle());
  }

  // False if some were for a device that has ended, whose commands have now failed.
  bool SendOrders() {
    bool all_sent = true;
    std::vector<Account*>& unsent = ledger_->unsent;
    // Failing commands can add to the list.
    for (size_t i = 0; i < unsent.size(); ++i) {
      const int replica = unsent[i]->replica;
      ToDevice message;
      unsent[i]->TakeOrders(message.orders);
      if (devices_[replica]) {
        Post(devices_[replica], std::move(message));
        continue;
      }
      requests_->FailOn(replica, RuntimeStopped());
      probe_.reset();
      all_sent = false;
    }
    unsent.clear();
    return all_sent;
  }

  static inline const std::string kTrack = "service";

  const caf::actor_addr service_;
  const absl::Duration reclaim_timeout_;
  const int64_t max_unfinished_;
  std::vector<caf::actor> devices_;
  Alarm alarm_{*this};

  // These are emptied at exit, since the actor's memory lasts for as long as its address is held.
  std::optional<Ledger> ledger_;
  std::optional<RequestTable> requests_;
  MemoryQueue waiting_;

  // The submissions that came while `probe_` was under way.
  std::deque<Submission> intake_;
  std::optional<RequestId> probe_;
  // By replica, whether no command has completed since the last probe began.
  std::vector<bool> saturated_;
  std::optional<Drain> drain_;
};

}  // namespace

caf::actor SpawnTracker(caf::actor_system& system, const RuntimeOptions& options,
                        const std::vector<ReplicaActors>& replicas, uint64_t first_handle,
                        caf::actor_addr service) {
  return system.spawn<Tracker>(&options, &replicas, first_handle, std::move(service));
}

}  // namespace chorus
