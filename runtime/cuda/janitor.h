#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "chorus/runtime/cuda/context.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus::cuda {

/// Makes, in order, the calls that release one GPU's resources. Many of them wait for the whole
/// device, which neither their callers nor the poller may do.
class Janitor {
 public:
  using Job = std::function<void(const Driver&)>;

  explicit Janitor(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  /// Has `job` run with the context current. Never blocks. Any thread.
  void Submit(Job job);
  /// Blocks until the jobs submitted so far have run. Any other thread.
  void Await();
  /// Makes Run() return once no job is left. Any thread.
  void Stop();

  /// The body of the janitor's thread.
  void Run();
  /// Runs the waiting jobs, in place of Run(). True if there were any.
  bool Step();

 private:
  const std::shared_ptr<Context> context_;
  MpscQueue<Job> jobs_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace chorus::cuda
