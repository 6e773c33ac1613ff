#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <utility>

#include "chorus/runtime/cuda/context.h"
#include "chorus/runtime/device/task_queue.h"

namespace chorus::cuda {

/// Makes, in order and on a thread of its own, the calls that release one GPU's resources. Many of
/// them wait for the whole device, which neither their callers nor the poller may do.
class DeferredDeleter {
 public:
  using Job = std::function<void(const Driver&)>;

  DeferredDeleter(std::shared_ptr<Context> context, std::unique_ptr<TaskQueue> queue)
      : context_(std::move(context)), queue_(std::move(queue)) {}
  /// Waits for the pending jobs.
  ~DeferredDeleter() { queue_->Stop(); }

  /// Starts the thread, so that no job can be refused for want of one.
  absl::Status Start();
  /// Has `job` run with the context current, in a DeviceWait. Never blocks. Any thread.
  void Submit(Job job);
  /// Blocks until the jobs submitted so far have run. Any other thread.
  absl::Status Flush();

 private:
  const std::shared_ptr<Context> context_;
  const std::unique_ptr<TaskQueue> queue_;
};

}  // namespace chorus::cuda
