#include "chorus/actors/future.h"

#include <pthread.h>

#include "chorus/runtime/device/wait.h"

namespace chorus::detail {

int ForkMark::Depth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

absl::Status InheritedRuntime() {
  return absl::FailedPreconditionError(
      "the runtime belongs to the parent of this forked process; start another here");
}

void Signal::Set() {
  set_ = true;
  Wake(this);
}

bool Signal::Wait(absl::Duration timeout) const {
  if (orphaned()) return true;
  if (timeout <= absl::ZeroDuration()) return set_;
  return WaitUntil(this, [&] { return set_.load(); }, timeout);
}

}  // namespace chorus::detail
