#include "chorus/runtime/device/operation.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {

bool Operation::Admit() {
  uint8_t untouched = 0;
  return state_.compare_exchange_strong(untouched, kAdmitted);
}

void Operation::Publish(std::span<const JobRef> jobs) {
  if (jobs.empty()) return End(absl::OkStatus());
  jobs_.assign(jobs.begin(), jobs.end());
  unfinished_ = static_cast<int>(jobs.size());
  if ((state_.fetch_or(kPublished) & kCancelled) != 0) AbandonJobs();
}

void Operation::Cancel(absl::Status cause) {
  if (ended_.done() || !cancellation_.Cancel(std::move(cause))) return;
  const uint8_t before = state_.fetch_or(kCancelled);
  if ((before & kAdmitted) == 0) End(cancellation_.status());
  if ((before & kPublished) != 0) AbandonJobs();
}

bool Operation::AnyJob(absl::FunctionRef<bool(const Job&)> predicate) const {
  if (!published()) return false;
  for (const std::weak_ptr<Job>& entry : jobs_) {
    const JobRef job = entry.lock();
    if (job != nullptr && !job->event->done() && predicate(*job)) return true;
  }
  return false;
}

void Operation::AbandonJobs() {
  for (const std::weak_ptr<Job>& entry : jobs_) {
    if (const JobRef job = entry.lock(); job != nullptr && job->Claim())
      job->End(cancellation_.status());
  }
}

void Operation::JobEnded() {
  if (--unfinished_ == 0) End(failed_ ? cancellation_.status() : absl::OkStatus());
}

void Operation::End(const absl::Status& status) {
  OnEnd(status);
  ended_.Complete(status);
}

Job::~Job() {
  if (Claim())
    End(Unavailable("the device of replica ", replica, " stopped before the ", name, " ran"));
  if (epilogue) Conclude(operation->cancellation().status());
}

void Job::End(absl::Status status) {
  if (!status.ok()) {
    operation->failed_ = true;
    operation->Cancel(status);
    // Another thread may be part of the way through setting an earlier cause.
    const Cancellation& cancellation = operation->cancellation();
    WaitUntil(&cancellation, [&] { return cancellation.cancelled(); });
    status = cancellation.status();
  }
  work = nullptr;
  event->Complete(std::move(status));
  operation->JobEnded();
}

absl::Status Job::InheritedFailure() const {
  for (const EventRef& need : needs) {
    if (need->done() && !need->status().ok()) return need->status();
  }
  return absl::OkStatus();
}

}  // namespace chorus
