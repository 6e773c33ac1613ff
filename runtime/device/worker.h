#pragma once

#include <functional>
#include <memory>
#include <string>

namespace chorus {

/// Runs tasks one at a time, in order, away from the actors' scheduler. Tasks may block in
/// WaitUntil and must not throw.
class Worker {
 public:
  virtual ~Worker() = default;

  /// Safe on any thread. After Stop() the task is destroyed without being run.
  virtual void Submit(std::function<void()> task) = 0;
  /// Whether every submitted task has returned.
  virtual bool idle() const = 0;
  /// Refuses new tasks, and blocks until those that are queued have returned. Called once.
  virtual void Stop() = 0;
};

/// Makes a worker with the given name.
using WorkerFactory = std::function<std::unique_ptr<Worker>(const std::string& name)>;

/// A worker with a thread of its own, which starts with the first task.
std::unique_ptr<Worker> MakeThreadWorker(const std::string& name);

}  // namespace chorus
