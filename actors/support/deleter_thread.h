#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "chorus/runtime/device/task_queue.h"

namespace chorus {

/// Runs other libraries' deleters, which may block for as long as they like. There is one for the
/// process, which is never destroyed, so that nothing has to wait for it. Safe on any thread.
class DeleterThread {
 public:
  /// Starts it if need be, or fails with ResourceExhausted.
  static absl::StatusOr<DeleterThread*> Get();
  /// Whether the deleters that have been submitted so far have returned within `timeout`.
  static bool Flush(absl::Duration timeout);

  /// Never blocks.
  void Submit(std::function<void()> deleter);

 private:
  DeleterThread();

  const pid_t process_;  // A forked child does not have the thread, so it starts its own.
  const std::unique_ptr<TaskQueue> queue_ = MakeThreadQueue("chorus-deleter");
  std::atomic<int64_t> submitted_ = 0;
  std::atomic<int64_t> finished_ = 0;
};

}  // namespace chorus
