// Linked only under ThreadSanitizer. A status is released in Abseil's library, whose atomics the
// sanitizer cannot see, so this takes that function's place.

#include <absl/status/status.h>

void absl::Status::UnrefNonInlined(uintptr_t rep) {
  status_internal::StatusRep* const shared = RepToPointer(rep);
  if (shared->ref.fetch_sub(1, std::memory_order_acq_rel) == 1) delete shared;
}
