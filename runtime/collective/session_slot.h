#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <memory>

namespace chorus {

class CollectiveSession;

/// Where the devices of one process find the session of an execution that they share. The first to
/// ask makes it. Safe on any thread.
class SessionSlot {
 public:
  SessionSlot() = default;
  SessionSlot(const SessionSlot&) = delete;
  SessionSlot& operator=(const SessionSlot&) = delete;
  ~SessionSlot();

  CollectiveSession& Get(absl::FunctionRef<std::unique_ptr<CollectiveSession>()> begin);

 private:
  std::atomic<CollectiveSession*> session_ = nullptr;  // Owned, and set once.
};

}  // namespace chorus
