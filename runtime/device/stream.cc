#include "chorus/runtime/device/stream.h"

#include <exception>
#include <optional>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

absl::Status ShuttingDown() { return Cancelled("the runtime is shutting down"); }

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

absl::Status CallWork(const Job& job, CommandQueue& queue) {
  try {
    return job.work(queue);
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of host memory during the ", job.name);
  } catch (const std::exception& error) {
    return Internal("the ", job.name, " threw an exception: ", error.what());
  } catch (...) {
    return Internal("the ", job.name, " threw an exception");
  }
}

}  // namespace

Stream::Stream(std::string name, std::shared_ptr<Executor> executor, const WorkerFactory& workers,
               std::shared_ptr<Tracer> tracer)
    : name_(std::move(name)),
      executor_(std::move(executor)),
      tracer_(std::move(tracer)),
      runs_inline_(executor_->info().host_addressable),
      worker_(workers(name_)) {}

void Stream::Enqueue(JobRef job) {
  job->event->set_stream(this);
  ++queued_;
  if (job->brief && runs_inline_ && worker_->idle()) return Run(job);
  worker_->Submit([this, job = std::move(job)] { Run(job); });
}

void Stream::Interrupt() {
  void* running = running_.exchange(this);
  if (running == this) return;
  if (running != nullptr) static_cast<Operation*>(running)->Cancel(ShuttingDown());
  still_running_ = running != nullptr;
  interrupted_ = true;
  Wake(&interrupted_);
}

void Stream::Stop() {
  if (std::exchange(stopped_, true)) return;
  Interrupt();
  worker_->Stop();
  WaitUntil(&still_running_, [&] { return !still_running_.load(); });
  WaitUntil(on_device_.get(), [&] { return on_device_->load() == 0; });
}

void Stream::Run(const JobRef& job) {
  if (!job->Claim()) {
    --queued_;
    job->Conclude(job->operation->cancellation().status());
    return;
  }
  absl::StatusOr<FenceRef> fence = IssueUnlessInterrupted(*job);
  --queued_;
  const Cancellation& cancellation = job->operation->cancellation();
  if (!fence.ok() && cancellation.cancelled()) fence = cancellation.status();
  job->Conclude(fence.status());
  if (!fence.ok() || *fence == nullptr) return job->End(fence.status());
  job->event->Record(*fence);
  ++*on_device_;
  (*fence)->OnDone(
      [job = job, keep = *fence, on_device = on_device_](const absl::Status& status) mutable {
        job->End(status.ok() ? job->InheritedFailure() : status);
        // Once Stop() has returned, the platform's thread must own nothing of the runtime's.
        job.reset();
        if (--*on_device == 0) Wake(on_device.get());
      });
}

absl::StatusOr<FenceRef> Stream::IssueUnlessInterrupted(Job& job) {
  void* expected = nullptr;
  if (!running_.compare_exchange_strong(expected, job.operation.get())) return ShuttingDown();
  std::optional<TrackRecorder> recorder;
  if (tracer_->enabled())
    recorder.emplace(*tracer_, name_).Begin("job", job.name, job.operation->number);
  absl::StatusOr<FenceRef> fence = Issue(job);
  expected = job.operation.get();
  if (!running_.compare_exchange_strong(expected, nullptr)) {
    // Interrupt() has the operation, which must stay alive until it is through with it.
    WaitUntil(&interrupted_, [&] { return interrupted_.load(); });
    still_running_ = false;
    Wake(&still_running_);
  }
  return fence;
}

absl::StatusOr<FenceRef> Stream::Issue(Job& job) {
  CHORUS_RETURN_IF_ERROR(job.operation->cancellation().status());
  CHORUS_RETURN_IF_ERROR(executor_->health());
  if (queue_ == nullptr) {
    CHORUS_ASSIGN_OR_RETURN(queue_, executor_->CreateQueue());
  }
  CHORUS_RETURN_IF_ERROR(queue_->Enter());
  const EnteredQueue entered(*queue_);
  CHORUS_RETURN_IF_ERROR(AwaitDependencies(job));
  const absl::Status status = CallWork(job, *queue_);
  absl::StatusOr<FenceRef> fence = status.ok() ? queue_->Record() : status;
  // A failed job's memory is released next, so none of its commands may still be running.
  if (!fence.ok()) queue_->Synchronize().IgnoreError();
  return fence;
}

absl::Status Stream::AwaitDependencies(const Job& job) {
  for (const auto& events :
       {std::span<const EventRef>(job.needs), std::span<const EventRef>(job.follows)}) {
    for (const EventRef& event : events) {
      // Only an event that is being abandoned at this moment can still be promised.
      event->Wait(Event::Stage::kRecorded);
      if (event->stream() == this) continue;
      if (const FenceRef fence = event->fence()) CHORUS_RETURN_IF_ERROR(queue_->WaitFor(*fence));
    }
  }
  return job.InheritedFailure();
}

}  // namespace chorus
