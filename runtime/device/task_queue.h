#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <string>

namespace chorus {

/// Runs tasks one at a time, in order, away from the actors' scheduler. Tasks may block in
/// WaitUntil and must not throw.
class TaskQueue {
 public:
  virtual ~TaskQueue() = default;

  /// Safe on any thread. A task that is refused is destroyed without being run: Cancelled after
  /// Stop(), and ResourceExhausted if no thread can be made.
  virtual absl::Status Submit(std::function<void()> task) = 0;
  /// Whether every submitted task has returned.
  virtual bool idle() const = 0;
  /// Refuses new tasks, and blocks until those that are queued have returned. Called once.
  virtual void Stop() = 0;
};

inline absl::Status CancelledByShutdown() {
  return absl::CancelledError("the runtime is shutting down");
}

/// Makes a queue with the given name.
using TaskQueueFactory = std::function<std::unique_ptr<TaskQueue>(const std::string& name)>;

/// A queue with a thread of its own, which starts with the first task.
std::unique_ptr<TaskQueue> MakeThreadQueue(const std::string& name);

}  // namespace chorus
