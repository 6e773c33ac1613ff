#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "chorus/runtime/device/task_queue.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::testing {

/// Task queues with no threads, for deterministic tests: a task runs only when Step() picks it, on
/// the caller's thread. One that blocks in WaitUntil is suspended until its condition holds, or if
/// the wait has a timeout, until its next turn.
///
/// The pump must outlive its queues, and all of it belongs to one thread.
class Pump {
 public:
  TaskQueueFactory queues();

  /// How many queues can make progress now.
  size_t runnable() const { return Runnable().size(); }
  /// Runs one of them, chosen by `choice`, until its task returns or blocks. False if there is
  /// none.
  bool Step(size_t choice = 0);

 private:
  class Thread;
  class PumpedQueue;

  std::vector<std::shared_ptr<Thread>> Runnable() const;

  // Each stays until it has been stopped and its tasks have returned.
  std::vector<std::shared_ptr<Thread>> threads_;
};

/// While it lives, a wait of the pump's own thread steps the pump, or throws std::runtime_error if
/// nothing can move.
class PumpWhileWaiting final : WaitHook {
 public:
  explicit PumpWhileWaiting(Pump& pump) : pump_(pump), outer_(Exchange(this)) {}
  ~PumpWhileWaiting() { Exchange(outer_); }

 private:
  void Suspend(absl::FunctionRef<bool()> ready) override;

  Pump& pump_;
  WaitHook* const outer_;
};

}  // namespace chorus::testing
