#include "chorus/runtime/core/spare_blocks.h"

#include <cstdlib>

#include "chorus/runtime/core/aligned_memory.h"

namespace chorus {
namespace {

bool WorthKeeping(int64_t size) {
  return size >= SpareBlocks::kSmallest && size <= SpareBlocks::kCapacity / 3;
}

}  // namespace

// Free fills the first empty slot, so the last is the likeliest to be in the cache.
void* SpareBlocks::Allocate(int64_t size) {
  for (auto slot = slots_.rbegin(); WorthKeeping(size) && slot != slots_.rend(); ++slot) {
    if (slot->size != size) continue;
    int64_t* const block = Take(*slot);
    if (block != nullptr && *block == size) return block;
    std::free(block);
  }
  if (void* block = AllocateAligned(size)) return block;
  Clear();
  return AllocateAligned(size);
}

void SpareBlocks::Free(void* block, int64_t size) {
  if (!WorthKeeping(size)) return std::free(block);
  auto* const spare = static_cast<int64_t*>(block);
  *spare = size;
  kept_bytes_ += size;
  // Older blocks make room, so that a size that is no longer used does not stay for ever.
  for (size_t tries = 0; tries <= slots_.size(); ++tries, DropOne()) {
    if (kept_bytes_ > kCapacity) continue;
    for (Slot& slot : slots_) {
      if (int64_t* none = nullptr; slot.block.compare_exchange_strong(none, spare)) {
        slot.size = size;
        return;
      }
    }
  }
  kept_bytes_ -= size;
  std::free(block);
}

void SpareBlocks::Clear() {
  for (Slot& slot : slots_) std::free(Take(slot));
}

int64_t* SpareBlocks::Take(Slot& slot) {
  int64_t* const block = slot.block == nullptr ? nullptr : slot.block.exchange(nullptr);
  if (block != nullptr) kept_bytes_ -= *block;
  return block;
}

void SpareBlocks::DropOne() { std::free(Take(slots_[next_dropped_++ % slots_.size()])); }

}  // namespace chorus
