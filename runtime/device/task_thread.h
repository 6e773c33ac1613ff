#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/task_queue.h"

namespace chorus {

/// A task queue whose running task can be interrupted from outside. Safe on any thread.
class TaskThread {
 public:
  explicit TaskThread(std::unique_ptr<TaskQueue> queue) : queue_(std::move(queue)) {}
  ~TaskThread() { Stop(); }

  /// As in TaskQueue.
  absl::Status Submit(std::function<void()> task) { return queue_->Submit(std::move(task)); }
  bool idle() const { return queue_->idle(); }

  /// Calls `work` unless the thread has been interrupted, and lets Interrupt() set `cancellation`
  /// meanwhile. One call at a time.
  absl::Status RunInterruptibly(Cancellation& cancellation, absl::FunctionRef<absl::Status()> work);
  /// Bracket work that may go on outside the thread, such as on a device. Stop() waits for it.
  void BeginWork() { ++unfinished_work_; }
  void EndWork();

  /// Cancels the running work, and has all later work fail. Never blocks.
  void Interrupt();
  /// Interrupts, then blocks until the thread and its work have ended.
  void Stop();

 private:
  const std::unique_ptr<TaskQueue> queue_;
  // The running work's cancellation, null, or `this` once interrupted. Whoever takes a cancellation
  // out of here may use it until `interrupted_` is set.
  std::atomic<void*> running_ = nullptr;
  std::atomic<bool> interrupted_ = false;
  std::atomic<int64_t> unfinished_work_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> stopped_ = false;
};

/// Makes a runtime's threads, so that destroying it can end them all without waiting for an actor,
/// which may need the very thread that destroys it. Safe on any thread.
class ThreadGroup {
 public:
  explicit ThreadGroup(TaskQueueFactory factory) : factory_(std::move(factory)) {}

  const TaskQueueFactory& factory() const { return factory_; }
  /// The caller owns the thread. After Stop() it refuses every task.
  std::shared_ptr<TaskThread> Make(const std::string& name);
  /// Stops every thread that is still alive. Called once.
  void Stop();

 private:
  const TaskQueueFactory factory_;
  MpscQueue<std::weak_ptr<TaskThread>> threads_;
};

}  // namespace chorus
