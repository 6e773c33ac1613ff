#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "chorus/runtime/device/wait.h"

namespace chorus {

/// A lock-free queue with one producer, bounded in items and bytes. Any thread may pop. Every
/// change wakes the channel `this`.
template <class Item>
class FeedRing {
 public:
  /// `spare` further slots are kept for entries that are not items.
  FeedRing(int64_t max_items, int64_t max_bytes, int64_t spare = 0)
      : max_items_(max_items), max_bytes_(max_bytes), slots_(max_items + spare) {}

  /// For the producer. A ring without bytes has room for an item of any size.
  bool HasRoom(int64_t bytes) const { return Admits(size(), bytes_.load(), bytes) && HasSlot(); }
  /// Whether the bounds allow an item of `bytes` beside so many items and bytes.
  bool Admits(int64_t held_items, int64_t held_bytes, int64_t bytes) const {
    return held_items < max_items_ && (held_bytes == 0 || held_bytes + bytes <= max_bytes_);
  }
  bool HasSlot() const { return !SlotAt(pushed()).full.load(); }

  void Push(Item item, int64_t bytes) {
    Slot& slot = SlotAt(pushed());
    slot.item.emplace(std::move(item));
    slot.bytes = bytes;
    slot.full.store(true, std::memory_order_relaxed);
    bytes_ += bytes;
    ++pushed_;
    Wake(this);
  }

  /// The oldest item, or null. Only for a ring's sole consumer.
  Item* Front() { return empty() ? nullptr : &*SlotAt(popped()).item; }

  std::optional<Item> Pop() { return PopBefore(pushed()); }
  /// The oldest item, if it is among the first `count` that were ever pushed.
  std::optional<Item> PopBefore(int64_t count) {
    int64_t position = popped();
    do {
      if (position >= count) return std::nullopt;
    } while (!popped_.compare_exchange_weak(position, position + 1));
    Slot& slot = SlotAt(position);
    std::optional<Item> item = std::exchange(slot.item, std::nullopt);
    bytes_ -= slot.bytes;
    slot.full.store(false);
    Wake(this);
    return item;
  }

  /// Counted since the start.
  int64_t pushed() const { return pushed_.load(); }
  int64_t popped() const { return popped_.load(); }
  int64_t size() const {
    const int64_t gone = popped();
    return pushed() - gone;
  }
  bool empty() const { return size() == 0; }
  int64_t bytes() const { return bytes_.load(); }
  int64_t max_items() const { return max_items_; }
  int64_t max_bytes() const { return max_bytes_; }

 private:
  struct alignas(64) Slot {
    std::atomic<bool> full = false;
    int64_t bytes = 0;
    std::optional<Item> item;
  };

  Slot& SlotAt(int64_t position) const { return slots_[position % slots_.size()]; }

  const int64_t max_items_;
  const int64_t max_bytes_;
  mutable std::vector<Slot> slots_;
  alignas(64) std::atomic<int64_t> pushed_ = 0;
  std::atomic<int64_t> bytes_ = 0;
  alignas(64) std::atomic<int64_t> popped_ = 0;
};

}  // namespace chorus
