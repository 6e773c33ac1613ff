#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/device/memory.h"

namespace chorus {

/// Counts one replica's bytes of one kind of memory against a limit. Safe on any thread.
///
/// Bytes are reserved before their memory is allocated and released after its last use, so
/// in_use() never passes the limit, except by Overdraw().
class Budget {
 public:
  explicit Budget(int64_t limit) : limit_(limit) {}

  bool Reserve(int64_t size) {
    int64_t before = in_use_.load();
    do {
      if (size > limit_ - before) return false;
    } while (!in_use_.compare_exchange_weak(before, before + size));
    RaisePeak(before + size);
    return true;
  }
  /// Counts bytes that a tracker in another process has already granted.
  void Overdraw(int64_t size) { RaisePeak(in_use_ += size); }
  void Release(int64_t size) { in_use_ -= size; }

  int64_t limit() const { return limit_; }
  int64_t in_use() const { return in_use_.load(); }
  int64_t peak() const { return peak_.load(); }

 private:
  void RaisePeak(int64_t bytes) {
    int64_t peak = peak_.load();
    while (peak < bytes && !peak_.compare_exchange_weak(peak, bytes)) {
    }
  }

  const int64_t limit_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

/// By MemoryKind.
using Budgets = std::array<std::shared_ptr<Budget>, kMemoryKinds>;

inline Budgets MakeBudgets(const std::array<int64_t, kMemoryKinds>& limits) {
  Budgets budgets;
  for (int kind = 0; kind < kMemoryKinds; ++kind)
    budgets[kind] = std::make_shared<Budget>(limits[kind]);
  return budgets;
}

}  // namespace chorus
