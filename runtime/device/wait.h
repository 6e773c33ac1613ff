#pragma once

// How the runtime's threads sleep. Every wait outside the compiler goes through here, so that
// cancellation can interrupt it and a hand-pumped stream can suspend in place of blocking.
//
// A channel is any address that the waiter and the waker agree on. It is never dereferenced, so
// it may be woken after its object is gone.

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include "chorus/runtime/device/cancellation.h"

namespace chorus {

/// Returns once `ready` does; it must read atomics only. Polls briefly, then sleeps.
void WaitUntil(const void* channel, absl::FunctionRef<bool()> ready);
/// As above, but gives up after `timeout` and returns false.
bool WaitUntil(const void* channel, absl::FunctionRef<bool()> ready, absl::Duration timeout);
/// Returns once `ready` does, `cancellation` is set or `timeout` has passed, and gives whether
/// `ready` held. A `ready` that reads the cancellation itself would not be woken by it, so every
/// wait that depends on one uses this. One thread at a time may wait on a given cancellation.
bool WaitUntil(const void* channel, const Cancellation& cancellation,
               absl::FunctionRef<bool()> ready, absl::Duration timeout = absl::InfiniteDuration());
/// As above, with nothing else to wait for. Gives the cause, or OK if `timeout` came first.
absl::Status WaitUntilCancelled(const Cancellation& cancellation,
                                absl::Duration timeout = absl::InfiniteDuration());

/// Makes the waiters on `channel` check again. Call it after the change that they wait for.
void Wake(const void* channel);

/// Takes over the waits of one thread.
class WaitHook {
 public:
  /// Returns once `ready` does.
  virtual void Suspend(absl::FunctionRef<bool()> ready) = 0;
  /// For a wait that has a timeout. False makes it time out; by default it never does.
  virtual bool SuspendOrTimeOut(absl::FunctionRef<bool()> ready) {
    Suspend(ready);
    return true;
  }

  /// Installs `hook`, or none, on this thread and returns the previous one.
  static WaitHook* Exchange(WaitHook* hook);

 protected:
  ~WaitHook() = default;
};

}  // namespace chorus
