#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/device/budget.h"
#include "chorus/runtime/device/executor.h"

namespace chorus {

/// One replica's memory of one kind, with a pool of freed blocks. Safe on any thread.
///
/// Allocation has two steps. Reserving bytes in the budget never blocks, so an actor can accept or
/// refuse work at once. Take() gets the block later, on a stream.
class Allocator {
 public:
  Allocator(std::shared_ptr<Executor> executor, MemoryKind kind, std::shared_ptr<Budget> budget);
  ~Allocator();

  /// A block for bytes that are reserved. May block. Empties the pool before it fails.
  absl::StatusOr<void*> Take(int64_t size);
  /// Takes back a block that no command uses any more.
  void Give(void* address, int64_t size);
  /// Empties the pool for good, since a lease can keep an allocator long after its device ends.
  void Close();

  Executor& executor() const { return *executor_; }
  MemoryKind kind() const { return kind_; }
  Budget& budget() const { return *budget_; }
  int64_t pooled() const { return pooled_.load(); }

 private:
  struct Bin;
  // Sixteen size classes to each power of two.
  static constexpr int kClasses = 16 * 50;

  void Trim();

  const std::shared_ptr<Executor> executor_;
  const MemoryKind kind_;
  const std::shared_ptr<Budget> budget_;
  std::atomic<bool> closed_ = false;
  std::atomic<int64_t> pooled_ = 0;
  std::array<std::atomic<Bin*>, kClasses> bins_ = {};  // Made on first use.
};

}  // namespace chorus
