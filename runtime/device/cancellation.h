#pragma once

#include <absl/status/status.h>

#include <atomic>

namespace chorus {

/// A request to stop, with its cause. Safe on any thread; the first cause wins.
class Cancellation {
 public:
  ~Cancellation() { delete cause_.load(); }

  /// Sets the cause, which is not OK, and wakes the thread that waits for it. False if there
  /// already was one. Either way, cancelled() holds once this returns.
  bool Cancel(absl::Status cause);

  bool cancelled() const { return flag_.load(); }
  /// OK until cancelled.
  absl::Status status() const { return cancelled() ? *cause_.load() : absl::OkStatus(); }
  /// The byte that generated loops poll.
  const std::atomic<bool>* flag() const { return &flag_; }

 private:
  friend class CancellableWait;

  // Owned. It is set once, before `flag_`.
  std::atomic<const absl::Status*> cause_ = nullptr;
  std::atomic<bool> flag_ = false;
  // The channel that the waiting thread sleeps on, or null. That thread sets it before it reads
  // `flag_`, and Cancel reads it after setting `flag_`, so one of the two sees the other.
  mutable std::atomic<const void*> channel_ = nullptr;
};

}  // namespace chorus
