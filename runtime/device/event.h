#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <functional>
#include <memory>

#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus {

class Fence;
using FenceRef = std::shared_ptr<Fence>;

/// The completion of some work, and its status. Safe on any thread.
///
/// An event is first promised: the work has yet to be issued, and may wait for any length of time.
/// It is recorded once the work is on a device's queue with a fence behind it, and done when the
/// work has ended. Work that is never issued, or ends as it is issued, goes straight to done.
class Event {
 public:
  enum class Stage : uint8_t { kPromised, kRecorded, kDone };

  bool reached(Stage stage) const { return stage_.load(std::memory_order_acquire) >= stage; }
  bool done() const { return reached(Stage::kDone); }
  bool succeeded() const { return done() && status_.ok(); }
  /// Valid once done.
  const absl::Status& status() const { return status_; }
  /// Valid once recorded. Null if the work has ended.
  FenceRef fence() const { return done() ? nullptr : fence_.lock(); }

  /// Each is called at most once, in this order. The caller keeps `fence` alive until done.
  void Record(const FenceRef& fence);
  void Complete(absl::Status status);

  /// Calls `callback` on reaching `stage`, on that thread, or now. It must not block.
  void When(Stage stage, std::function<void()> callback);

 private:
  using Callbacks = MpscQueue<std::function<void()>>;

  std::atomic<Stage> stage_ = Stage::kPromised;
  absl::Status status_;
  std::weak_ptr<Fence> fence_;
  Callbacks when_recorded_;
  Callbacks when_done_;
};
using EventRef = std::shared_ptr<Event>;

}  // namespace chorus
