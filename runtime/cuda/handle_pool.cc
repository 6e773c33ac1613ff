#include "chorus/runtime/cuda/handle_pool.h"

#include <utility>

#include "chorus/runtime/core/status.h"

namespace chorus::cuda {

struct HandlePool::Entry {
  const LibraryName library;
  void* const handle;
  const Destroy destroy;
  Entry* next = nullptr;
  /// Whoever changes this to true has the handle.
  std::atomic<bool> lent = true;
};

HandlePool::~HandlePool() {
  for (Entry* entry = first_.load(); entry != nullptr;) delete std::exchange(entry, entry->next);
}

void HandlePool::DestroyAll() {
  for (Entry* entry = first_.load(); entry != nullptr; entry = entry->next)
    entry->destroy(entry->handle);
}

absl::StatusOr<std::shared_ptr<void>> HandlePool::Borrow(
    LibraryName library, absl::FunctionRef<absl::StatusOr<void*>()> create, Destroy destroy) {
  Entry* entry = first_.load();
  while (entry != nullptr && (entry->library != library || entry->lent.exchange(true)))
    entry = entry->next;
  if (entry == nullptr) {
    CHORUS_ASSIGN_OR_RETURN(void* const handle, create());
    entry = new Entry{library, handle, std::move(destroy)};
    while (!first_.compare_exchange_weak(entry->next, entry)) {
    }
  }
  return std::shared_ptr<void>(entry->handle, [entry](void*) { entry->lent.store(false); });
}

}  // namespace chorus::cuda
