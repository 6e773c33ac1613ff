#include "chorus/runtime/collective/session_slot.h"

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

SessionSlot::~SessionSlot() { delete session_.load(); }

CollectiveSession& SessionSlot::Get(absl::FunctionRef<std::unique_ptr<CollectiveSession>()> begin) {
  CollectiveSession* present = session_.load();
  if (present != nullptr) return *present;
  std::unique_ptr<CollectiveSession> made = begin();
  return session_.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

}  // namespace chorus
