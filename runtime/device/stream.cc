#include "chorus/runtime/device/stream.h"

#include <exception>
#include <optional>
#include <span>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

// Leaves an entered queue at the end of a scope. Hand-pumped streams share a thread, so it also
// leaves for as long as the job is suspended.
class EnteredQueue final : WaitHook {
 public:
  explicit EnteredQueue(CommandQueue& queue) : queue_(queue), outer_(Exchange(this)) {
    if (outer_ == nullptr) Exchange(nullptr);
  }
  ~EnteredQueue() {
    Exchange(outer_);
    if (entered_) queue_.Leave();
  }

 private:
  void Suspend(absl::FunctionRef<bool()> ready) override {
    if (entered_) queue_.Leave();
    outer_->Suspend(ready);
    Exchange(this);
    // The job cannot be told of a failure here, so a passing one is tried again.
    entered_ = queue_.Enter().ok() || queue_.Enter().ok();
  }

  CommandQueue& queue_;
  WaitHook* const outer_;
  bool entered_ = true;
};

absl::Status IssueCatching(Job& job, CommandQueue& queue) {
  try {
    return job.Issue(queue);
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of host memory during the ", job.name);
  } catch (const std::exception& error) {
    return Internal("the ", job.name, " threw an exception: ", error.what());
  } catch (...) {
    return Internal("the ", job.name, " threw an exception");
  }
}

absl::Status InheritedFailure(const Job& job) {
  for (const JobRef& need : job.needs) {
    if (need->event->done() && !need->event->status().ok()) return need->event->status();
  }
  return absl::OkStatus();
}

void End(Job& job, absl::Status status) {
  job.BeforeEnd();
  job.event->Complete(std::move(status));
}

}  // namespace

Stream::Stream(std::string name, std::shared_ptr<Executor> executor, ThreadGroup& threads,
               std::shared_ptr<Tracer> tracer)
    : name_(std::move(name)),
      executor_(std::move(executor)),
      tracer_(std::move(tracer)),
      thread_(threads.Make(name_)) {}

void Stream::Enqueue(const JobRef& job) {
  const uint64_t place = ++last_place_;
  job->stream_ = this;
  job->place_ = place;
  ++places_;
  const absl::Status queued = thread_->Submit([this, job, place] {
    --places_;
    if (uint64_t expected = place; job->place_.compare_exchange_strong(expected, 0)) Run(job);
  });
  if (queued.ok()) return;
  --places_;
  job->place_ = 0;
  job->AfterIssue(queued);
  End(*job, queued);
}

bool Stream::TryRunNow(const JobRef& job) {
  if (!executor_->info().host_addressable || !thread_->idle()) return false;
  job->stream_ = this;
  Run(job);
  return true;
}

void Stream::Run(const JobRef& job) {
  thread_->BeginWork();
  FenceRef fence;
  absl::Status status = thread_->RunInterruptibly(job->cancellation, [&] {
    CHORUS_ASSIGN_OR_RETURN(fence, Issue(*job));
    return absl::OkStatus();
  });
  if (!status.ok() && job->cancellation.cancelled()) status = job->cancellation.status();
  if (std::exchange(job->yielded, false) && status.ok()) {
    job->AfterYield();
    return thread_->EndWork();
  }
  job->AfterIssue(status);
  if (fence == nullptr) {
    End(*job, std::move(status));
    return thread_->EndWork();
  }
  job->event->Record(fence);
  fence->OnDone([job = job, fence, &thread = *thread_](const absl::Status& ended) mutable {
    End(*job, ended.ok() ? InheritedFailure(*job) : ended);
    // Once Stop() has returned, the platform's thread must own nothing of the runtime's.
    job.reset();
    thread.EndWork();
  });
}

absl::StatusOr<FenceRef> Stream::Issue(Job& job) {
  std::optional<TrackRecorder> recorder;
  if (tracer_->enabled()) recorder.emplace(*tracer_, name_).Begin("job", job.name, job.request);
  CHORUS_RETURN_IF_ERROR(job.cancellation.status());
  CHORUS_RETURN_IF_ERROR(executor_->health());
  if (queue_ == nullptr) {
    CHORUS_ASSIGN_OR_RETURN(queue_, executor_->CreateQueue());
  }
  CHORUS_RETURN_IF_ERROR(queue_->Enter());
  const EnteredQueue entered(*queue_);
  for (const auto& jobs :
       {std::span<const JobRef>(job.needs), std::span<const JobRef>(job.follows)}) {
    for (const JobRef& earlier : jobs) {
      const FenceRef fence = earlier->event->fence();
      if (fence != nullptr && earlier->stream_ != this)
        CHORUS_RETURN_IF_ERROR(queue_->WaitFor(*fence));
    }
  }
  CHORUS_RETURN_IF_ERROR(InheritedFailure(job));
  const absl::Status status = IssueCatching(job, *queue_);
  if (job.yielded && status.ok()) {
    CHORUS_RETURN_IF_ERROR(queue_->Synchronize());
    return FenceRef();
  }
  absl::StatusOr<FenceRef> fence = status.ok() ? queue_->Record() : status;
  // A failed job's memory is released next, so none of its commands may still be running.
  if (!fence.ok()) queue_->Synchronize().IgnoreError();
  return fence;
}

}  // namespace chorus
