#pragma once

// How the runtime's threads sleep. Every wait outside the compiler goes through here, so that
// cancellation can interrupt it and a hand-pumped stream can suspend in place of blocking.
//
// A channel is any address that the waiter and the waker agree on. It is never dereferenced, so
// it may be woken after its object is gone.

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

namespace chorus {

/// Returns once `ready` does; it must read atomics only. Polls briefly, then sleeps.
void WaitUntil(const void* channel, absl::FunctionRef<bool()> ready);
/// As above, but gives up after `timeout` and returns false.
bool WaitUntil(const void* channel, absl::FunctionRef<bool()> ready, absl::Duration timeout);

/// Makes the waiters on `channel` check again. Call it after the change that they wait for.
void Wake(const void* channel);
/// Makes every waiter check again.
void WakeAll();

/// Takes over the waits of one thread.
class WaitHook {
 public:
  /// Returns once `ready` does.
  virtual void Suspend(absl::FunctionRef<bool()> ready) = 0;

  /// Installs `hook`, or none, on this thread and returns the previous one.
  static WaitHook* Exchange(WaitHook* hook);

 protected:
  ~WaitHook() = default;
};

}  // namespace chorus
