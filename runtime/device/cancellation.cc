#include "chorus/runtime/device/cancellation.h"

#include <utility>

#include "chorus/runtime/device/wait.h"

namespace chorus {

bool Cancellation::Cancel(absl::Status cause) {
  if (cancelled()) return false;
  const auto* const own =
      new absl::Status(cause.ok() ? absl::CancelledError("cancelled") : std::move(cause));
  const absl::Status* none = nullptr;
  const bool first = cause_.compare_exchange_strong(none, own);
  if (!first) delete own;
  flag_.store(true);
  if (const void* const channel = channel_.load()) Wake(channel);
  return first;
}

}  // namespace chorus
