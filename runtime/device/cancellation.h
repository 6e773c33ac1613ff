#pragma once

#include <absl/status/status.h>

#include <atomic>

namespace chorus {

/// A request to stop, with its cause. Safe on any thread; the first cause wins.
class Cancellation {
 public:
  /// Sets the cause, which is not OK, and wakes every WaitUntil. False if there already was one.
  bool Cancel(absl::Status cause);

  bool cancelled() const { return flag_.load(std::memory_order_acquire); }
  /// OK until cancelled.
  absl::Status status() const { return cancelled() ? cause_ : absl::OkStatus(); }
  /// The byte that generated loops poll.
  const std::atomic<bool>* flag() const { return &flag_; }

 private:
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> flag_ = false;
  absl::Status cause_;
};

}  // namespace chorus
