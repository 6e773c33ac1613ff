#include "chorus/actors/device/scheduler.h"

#include <algorithm>
#include <limits>
#include <span>
#include <tuple>

namespace chorus {
namespace {

// How many jobs a stream is offered, counting those that a GPU has yet to finish.
constexpr size_t kWindow = 16;
// A stream that is stuck keeps the places of recalled jobs, so they have a bound too.
constexpr int64_t kMostPlaces = 4 * kWindow;

ScheduledJob& Scheduled(const JobRef& job) { return static_cast<ScheduledJob&>(*job); }

}  // namespace

bool Scheduler::GoesFirst::operator()(const ScheduledJob* a, const ScheduledJob* b) const {
  return std::tie(b->priority, a->turn_, a->arrival_) <
         std::tie(a->priority, b->turn_, b->arrival_);
}

Scheduler::Scheduler(std::function<void()> wake) { progress_->Connect(std::move(wake)); }

Scheduler::~Scheduler() {
  // A job that is left in the queue could hold a callback that holds the queue.
  progress_->Close();
}

bool Scheduler::TryRunAlone(const JobRef& shared, DeviceResources& device) {
  ScheduledJob& job = Scheduled(shared);
  if (!job.brief || !job.stream || job.held || job.gated || !job.needs.empty() ||
      !job.follows.empty() || job.HasCopyToMake() ||
      !device.stream(*job.stream).TryRunNow(shared)) {
    return false;
  }
  job.state_ = State::kEnded;
  return true;
}

void Scheduler::Add(ScheduledJob& job) {
  if (job.stream) {
    ClientState& client = clients_[job.client];
    ++client.jobs;
    highest_priority_ = std::max(job.priority, highest_priority_.value_or(job.priority));
    const auto append = [&](ScheduledJob::Link ScheduledJob::* link, ScheduledJob*& last) {
      if (last != nullptr) (last->*link).later = &job;
      (job.*link).earlier = std::exchange(last, &job);
    };
    if (job.stream == StreamKind::kCompute)
      append(&ScheduledJob::of_client_, client.last_execution);
    if (job.ordered) append(&ScheduledJob::in_order_, last_ordered_);
  }
  Examine(job);
  ExamineAll();
}

void Scheduler::AddExternal(ScheduledJob& job) {
  job.state_ = State::kOffered;
  Watch(job, Event::Stage::kDone);
}

void Scheduler::Proceed(ScheduledJob& job) {
  if (!std::exchange(job.held, false)) return;
  if (job.stream == StreamKind::kCompute) {
    // Its peers are starting, and would be idle until it does.
    job.priority = std::numeric_limits<int>::max();
    job.arrival_ = 0;
  }
  if (job.state_ == State::kHeld) Reexamine(job);
  ExamineAll();
}

void Scheduler::Cancel(ScheduledJob& job, const absl::Status& cause) {
  if (job.state_ == State::kOffered) Recall(QueueOf(job));
  job.cancellation.Cancel(cause);
  if (job.state_ == State::kParked) {
    std::vector<ScheduledJob*>& parked = job.parked_on_->parked_here_;
    parked.erase(std::find(parked.rbegin(), parked.rend(), &job).base() - 1);
  }
  if (job.state_ == State::kReady) QueueOf(job).ready.erase(&job);
  if (job.state_ == State::kParked || job.state_ == State::kHeld || job.state_ == State::kReady)
    Reexamine(job);
  ExamineAll();
}

void Scheduler::Collect() {
  progress_->Drain([&](const std::shared_ptr<ScheduledJob>& job) {
    if (job->ended()) return;
    if (job->event->done()) return Retire(*job);
    if (!job->event->reached(Event::Stage::kRecorded)) return TakeBackYielded(*job);
    job->recorded_ = true;
    ReleaseParked(*job);
  });
  ExamineAll();
}

// The job that `job` must wait for, if any.
ScheduledJob* Scheduler::Blocker(const ScheduledJob& job) const {
  if (job.on_feeds && feed_keeper_ != nullptr && feed_keeper_ != &job) return feed_keeper_;
  const auto stays_ahead = [](const ScheduledJob& earlier) {
    return earlier.state_ == State::kOffered && !earlier.may_yield;
  };
  for (const auto& jobs :
       {std::span<const JobRef>(job.needs), std::span<const JobRef>(job.follows)}) {
    for (const JobRef& entry : jobs) {
      ScheduledJob& earlier = Scheduled(entry);
      const bool stream_can_wait =
          job.stream &&
          (earlier.recorded_ || (stays_ahead(earlier) && earlier.stream == job.stream));
      if (!earlier.ended() && !stream_can_wait) return &earlier;
    }
  }
  // The offered jobs of a list are always its first ones, so only the neighbour matters.
  for (ScheduledJob* earlier : {job.of_client_.earlier, job.in_order_.earlier}) {
    if (earlier != nullptr && !stays_ahead(*earlier)) return earlier;
  }
  return nullptr;
}

void Scheduler::Reexamine(ScheduledJob& job) {
  job.state_ = State::kExamining;
  examining_.push_back(&job);
}

void Scheduler::ReleaseParked(ScheduledJob& job) {
  for (ScheduledJob* parked : job.parked_here_) Reexamine(*parked);
  job.parked_here_.clear();
}

void Scheduler::ExamineAll() {
  // Ending one job can add others.
  for (size_t i = 0; i < examining_.size(); ++i) Examine(*examining_[i]);
  examining_.clear();
}

void Scheduler::Examine(ScheduledJob& job) {
  absl::Status status = job.cancellation.status();
  for (const JobRef& need : job.needs) {
    if (Scheduled(need).ended()) status.Update(need->event->status());
  }
  if (status.ok()) {
    if (ScheduledJob* blocker = Blocker(job)) {
      job.state_ = State::kParked;
      job.parked_on_ = blocker;
      return blocker->parked_here_.push_back(&job);
    }
    if (job.held) return static_cast<void>(job.state_ = State::kHeld);
    if (job.stream) return MakeReady(job);
  }
  job.AfterIssue(status);
  job.event->Complete(std::move(status));
  Retire(job);
}

void Scheduler::MakeReady(ScheduledJob& job) {
  Queue& queue = QueueOf(job);
  // A job that was recalled keeps its place, and so recalls no other.
  if (job.arrival_ == 0) {
    int64_t& last_turn = clients_.at(job.client).last_turn[static_cast<int>(*job.stream)];
    job.turn_ = last_turn = std::max(last_turn, queue.turn) + 1;
    job.arrival_ = ++arrivals_;
    queue.overtaken |= std::ranges::any_of(
        queue.offered, [&](const ScheduledJob* offered) { return GoesFirst()(&job, offered); });
  }
  job.state_ = State::kReady;
  queue.ready.insert(&job);
}

void Scheduler::Dispatch(DeviceResources& device) {
  const bool asynchronous = !device.executor()->info().host_addressable;
  for (bool moved = true; std::exchange(moved, false);) {
    for (int kind = 0; kind < kQueues; ++kind) {
      Queue& queue = queues_[kind];
      while (!queue.ready.empty() &&
             OfferNext(queue, device.stream(static_cast<StreamKind>(kind)), asynchronous)) {
        ExamineAll();
        moved = true;
      }
    }
    moved |= ResumeYielded();
  }
}

// False if the best ready job must stay where it is.
bool Scheduler::OfferNext(Queue& queue, Stream& stream, bool asynchronous) {
  if (std::exchange(queue.overtaken, false)) {
    Recall(queue);
    return true;
  }
  ScheduledJob& job = **queue.ready.begin();
  // What it was ready to follow may have been recalled since.
  const bool blocked = Blocker(job) != nullptr;
  // Work that a GPU has been given cannot be recalled, so it gets none ahead of an urgent client.
  const bool alone =
      job.gated || job.may_yield || (asynchronous && job.priority < *highest_priority_);
  if (!blocked && !queue.offered.empty() && queue.offered.back()->may_yield) {
    if (!queue.offered.back()->yield_wanted.exchange(true)) queue.offered.back()->WakeToYield();
    return false;
  }
  if (!blocked && !queue.offered.empty() &&
      (alone || queue.offered.size() >= kWindow || stream.places() >= kMostPlaces)) {
    return false;
  }
  queue.ready.erase(queue.ready.begin());
  if (blocked || job.gated) {
    if (!blocked) {
      job.gated = false;
      job.held = true;
      announced.push_back(job.request);
    }
    Reexamine(job);
    return true;
  }

  const JobRef shared = job.shared_from_this();
  job.state_ = State::kOffered;
  if (job.brief && queue.offered.empty() && !job.HasCopyToMake() && stream.TryRunNow(shared)) {
    Retire(job);
    return true;
  }
  queue.offered.push_back(&job);
  if (!std::exchange(job.watched_, true)) {
    if (asynchronous) Watch(job, Event::Stage::kRecorded);
    Watch(job, Event::Stage::kDone);
    if (job.may_yield)
      job.on_yield_ = [progress = progress_, &job] { progress->Push(job.shared_from_this()); };
  }
  if (job.may_yield) {
    feed_keeper_ = &job;
    job.yield_wanted = false;
  }
  stream.Enqueue(shared);
  ReleaseParked(job);
  return true;
}

void Scheduler::TakeBackYielded(ScheduledJob& job) {
  Queue& queue = QueueOf(job);
  std::erase(queue.offered, &job);
  queue.turn = std::max(queue.turn, job.turn_);
  job.held = keeper_yielded_ = true;
  Reexamine(job);
}

bool Scheduler::ResumeYielded() {
  if (!std::exchange(keeper_yielded_, false)) return false;
  // With a place of its own it recalls nothing, whatever its priority.
  ScheduledJob& job = *feed_keeper_;
  job.turn_ = QueueOf(job).turn + 1;
  job.arrival_ = ++arrivals_;
  job.held = false;
  Reexamine(job);
  ExamineAll();
  return true;
}

void Scheduler::Watch(ScheduledJob& job, Event::Stage stage) {
  job.event->When(stage, [progress = progress_, job = job.shared_from_this()]() mutable {
    progress->Push(std::move(job));
  });
}

// Newest first, so that no job can start without those that it follows.
void Scheduler::Recall(Queue& queue) {
  while (!queue.offered.empty() && Stream::Recall(*queue.offered.back())) {
    Reexamine(*queue.offered.back());
    queue.offered.pop_back();
  }
}

void Scheduler::Retire(ScheduledJob& job) {
  if (job.stream) {
    if (job.state_ == State::kOffered) {
      Queue& queue = QueueOf(job);
      std::erase(queue.offered, &job);
      queue.turn = std::max(queue.turn, job.turn_);
    }
    const auto client = clients_.find(job.client);
    const auto unlink = [&](ScheduledJob::Link ScheduledJob::* link, ScheduledJob*& last) {
      const auto [earlier, later] = job.*link;
      if (earlier != nullptr) (earlier->*link).later = later;
      if (later != nullptr) (later->*link).earlier = earlier;
      if (last == &job) last = earlier;
    };
    unlink(&ScheduledJob::of_client_, client->second.last_execution);
    unlink(&ScheduledJob::in_order_, last_ordered_);
    if (--client->second.jobs == 0) clients_.erase(client);
  }
  if (feed_keeper_ == &job) {
    feed_keeper_ = nullptr;
    keeper_yielded_ = false;
  }
  job.state_ = State::kEnded;
  job.needs.clear();
  job.follows.clear();
  ReleaseParked(job);
  ended.push_back(job.shared_from_this());
}

}  // namespace chorus
