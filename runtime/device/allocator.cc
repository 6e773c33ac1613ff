#include "chorus/runtime/device/allocator.h"

#include <algorithm>
#include <bit>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr int64_t kUnit = HostBuffer::kAlignment;

// Classes count units as a floating-point number would, with four bits of fraction.
int ClassOf(int64_t size) {
  const uint64_t last_unit = (size - 1) / kUnit;
  const int exponent = std::max(static_cast<int>(std::bit_width(last_unit)) - 5, 0);
  return exponent * 16 + static_cast<int>(last_unit >> exponent);
}

int64_t SizeOf(int size_class) {
  const int exponent = std::max(size_class / 16 - 1, 0);
  return (int64_t{size_class - exponent * 16 + 1} << exponent) * kUnit;
}

}  // namespace

// Blocks are swapped in and out of slots whole, which needs no protection against ABA.
struct Allocator::Bin {
  void* Pop() {
    for (size_t i = 0; i < slots.size() && count.load(std::memory_order_relaxed) > 0; ++i) {
      if (slots[i].load(std::memory_order_relaxed) == nullptr) continue;
      if (void* block = slots[i].exchange(nullptr)) {
        --count;
        return block;
      }
    }
    return nullptr;
  }

  bool Push(void* block) {
    if (count.load(std::memory_order_relaxed) >= std::ssize(slots)) return false;
    for (std::atomic<void*>& slot : slots) {
      void* empty = nullptr;
      if (slot.load(std::memory_order_relaxed) == nullptr &&
          slot.compare_exchange_strong(empty, block)) {
        ++count;
        return true;
      }
    }
    return false;
  }

  std::atomic<int> count = 0;
  std::array<std::atomic<void*>, 256> slots = {};
};

Allocator::Allocator(std::shared_ptr<Executor> executor, MemoryKind kind,
                     std::shared_ptr<Budget> budget)
    : executor_(std::move(executor)), kind_(kind), budget_(std::move(budget)) {}

Allocator::~Allocator() {
  Trim();
  for (std::atomic<Bin*>& bin : bins_) delete bin.load();
}

absl::StatusOr<void*> Allocator::Take(int64_t size) {
  const int size_class = ClassOf(size);
  if (size_class >= kClasses) return ResourceExhausted("no device can allocate ", size, " bytes");
  const int64_t block_size = SizeOf(size_class);
  if (Bin* bin = bins_[size_class].load()) {
    if (void* block = bin->Pop()) {
      pooled_ -= block_size;
      return block;
    }
  }
  // Only a miss adds to the footprint, so this bounds it by the limit and by twice the peak.
  constexpr int64_t kAlwaysKept = 16 << 20;
  if (budget_->in_use() + pooled() > std::min(budget_->limit(), 2 * budget_->peak() + kAlwaysKept))
    Trim();
  absl::StatusOr<void*> block = executor_->Allocate(kind_, block_size);
  if (!absl::IsResourceExhausted(block.status())) return block;
  Trim();
  return executor_->Allocate(kind_, block_size);
}

void Allocator::Give(void* address, int64_t size) {
  const int size_class = ClassOf(size);
  const int64_t block_size = SizeOf(size_class);
  Bin* bin = bins_[size_class].load();
  if (bin == nullptr) {
    auto fresh = std::make_unique<Bin>();
    if (bins_[size_class].compare_exchange_strong(bin, fresh.get())) bin = fresh.release();
  }
  if (!closed_.load() && bin->Push(address)) {
    pooled_ += block_size;
  } else {
    executor_->Free(kind_, address, block_size);
  }
}

void Allocator::Close() {
  closed_ = true;
  Trim();
}

void Allocator::Trim() {
  for (int size_class = 0; size_class < kClasses; ++size_class) {
    Bin* bin = bins_[size_class].load();
    while (void* block = bin != nullptr ? bin->Pop() : nullptr) {
      pooled_ -= SizeOf(size_class);
      executor_->Free(kind_, block, SizeOf(size_class));
    }
  }
}

}  // namespace chorus
