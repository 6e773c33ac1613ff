#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <memory>
#include <string>

#include "chorus/runtime/device/event.h"
#include "chorus/runtime/device/executor.h"
#include "chorus/runtime/device/task_thread.h"
#include "chorus/runtime/device/tracer.h"

namespace chorus {

class Job;
class Stream;
using JobRef = std::shared_ptr<Job>;

/// Work for a stream. Its event tells how far it has come, and how it ended.
class Job {
 public:
  /// `name` is a constant.
  Job(const char* name, EventRef event) : name(name), event(std::move(event)) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  /// Puts the job's commands on `queue`. Not called if it is cancelled or an input has failed.
  virtual absl::Status Issue(CommandQueue& queue) = 0;
  /// Called in the job's turn, whether or not it was issued, and before the next job starts.
  virtual void AfterIssue(const absl::Status& /*status*/) {}
  /// Called in place of AfterIssue() if Issue() has set `yielded`.
  virtual void AfterYield() {}
  /// Called when its commands have ended, before its event is done.
  virtual void BeforeEnd() {}

  const char* const name;
  const EventRef event;
  Cancellation cancellation;
  /// Issue() sets this to give up its stream without ending. The job's commands so far are waited
  /// for, and its owner must enqueue it again or complete its event.
  bool yielded = false;
  /// Ties the job's span to its request's in a trace.
  uint64_t request = 0;
  /// Jobs to wait for, whose failure is this one's too. When it is enqueued, each must be recorded
  /// or be ahead of it on the same stream, so that no stream waits for what may never come.
  absl::InlinedVector<JobRef, 2> needs;
  /// Likewise, whatever their status.
  absl::InlinedVector<JobRef, 1> follows;

 private:
  friend class Stream;

  const Stream* stream_ = nullptr;
  // Names the job's place in its stream's queue, or is 0. The thread that exchanges it for 0 has
  // the job: the stream's to run it, or the caller of Recall().
  std::atomic<uint64_t> place_ = 0;
};

/// Runs jobs in order: a thread issues each one's commands on a queue of the device, and the job
/// ends when they have. Platforms differ only in their queues.
class Stream {
 public:
  Stream(std::string name, std::shared_ptr<Executor> executor, ThreadGroup& threads,
         std::shared_ptr<Tracer> tracer);
  ~Stream() { Stop(); }

  /// The job always ends, unless it is recalled or yields. Safe on any thread.
  void Enqueue(const JobRef& job);
  /// Takes back a job that has not started, which may then be enqueued again.
  static bool Recall(Job& job) { return job.place_.exchange(0) != 0; }
  /// Runs a job that takes microseconds on this thread, if the stream is idle and its commands end
  /// as they are issued. Only for the one thread at a time that enqueues on this stream.
  bool TryRunNow(const JobRef& job);

  /// See TaskThread.
  void Interrupt() { thread_->Interrupt(); }
  void Stop() { thread_->Stop(); }

  const std::string& name() const { return name_; }
  /// The length of the queue, in which a recalled job keeps its place until the thread passes it.
  int64_t places() const { return places_.load(); }

 private:
  void Run(const JobRef& job);
  absl::StatusOr<FenceRef> Issue(Job& job);

  const std::string name_;
  const std::shared_ptr<Executor> executor_;
  const std::shared_ptr<Tracer> tracer_;
  std::unique_ptr<CommandQueue> queue_;  // Made by the first job.
  std::atomic<int64_t> places_ = 0;
  std::atomic<uint64_t> last_place_ = 0;
  const std::shared_ptr<TaskThread> thread_;
};

}  // namespace chorus
