#include "chorus/actors/future.h"

#include "chorus/runtime/device/wait.h"

namespace chorus::detail {

void Signal::Set() {
  set_ = true;
  Wake(this);
}

bool Signal::Wait(absl::Duration timeout) const {
  if (timeout <= absl::ZeroDuration()) return set_;
  return WaitUntil(this, [&] { return set_.load(); }, timeout);
}

}  // namespace chorus::detail
