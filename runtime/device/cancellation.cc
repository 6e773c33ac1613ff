#include "chorus/runtime/device/cancellation.h"

#include <utility>

#include "chorus/runtime/device/wait.h"

namespace chorus {

bool Cancellation::Cancel(absl::Status cause) {
  if (claimed_.exchange(true)) return false;
  cause_ = cause.ok() ? absl::CancelledError("cancelled") : std::move(cause);
  flag_.store(true, std::memory_order_release);
  WakeAll();
  return true;
}

}  // namespace chorus
