#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "chorus/runtime/device/executor.h"
#include "chorus/runtime/device/operation.h"
#include "chorus/runtime/device/tracer.h"
#include "chorus/runtime/device/worker.h"

namespace chorus {

/// Runs jobs in order: a worker issues each one's commands on a queue of the device, and the job
/// ends when they have. Platforms differ only in their queues.
class Stream {
 public:
  Stream(std::string name, std::shared_ptr<Executor> executor, const WorkerFactory& workers,
         std::shared_ptr<Tracer> tracer);
  ~Stream() { Stop(); }

  /// Whether a job that depends on `event` can be queued without holding the stream up.
  bool CanFollow(const Event& event) const {
    return event.reached(Event::Stage::kRecorded) || event.stream() == this;
  }

  /// Queues a job that CanFollow all of its dependencies, or runs a brief one now if the stream is
  /// idle. Only one thread at a time may bring brief jobs, and only if no other brings any.
  void Enqueue(JobRef job);

  /// Cancels the running job and fails the others. Never blocks.
  void Interrupt();
  /// Interrupts, then blocks until the worker has returned and the device is quiet.
  void Stop();

  const std::string& name() const { return name_; }
  int64_t queued_jobs() const { return queued_.load(); }

 private:
  void Run(const JobRef& job);
  absl::StatusOr<FenceRef> IssueUnlessInterrupted(Job& job);
  absl::StatusOr<FenceRef> Issue(Job& job);
  absl::Status AwaitDependencies(const Job& job);

  const std::string name_;
  const std::shared_ptr<Executor> executor_;
  const std::shared_ptr<Tracer> tracer_;
  const bool runs_inline_;
  std::unique_ptr<CommandQueue> queue_;  // Made by the first job.
  std::atomic<int64_t> queued_ = 0;
  std::shared_ptr<std::atomic<int64_t>> on_device_ = std::make_shared<std::atomic<int64_t>>(0);
  // The running job's operation, null, or `this` once interrupted.
  std::atomic<void*> running_ = nullptr;
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> still_running_ = false;  // The job that was interrupted has yet to return.
  bool stopped_ = false;
  const std::unique_ptr<Worker> worker_;
};

}  // namespace chorus
