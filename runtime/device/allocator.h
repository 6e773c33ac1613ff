#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/device/executor.h"

namespace chorus {

/// One replica's memory of one kind: a byte limit, and a pool of freed blocks. Lock-free.
///
/// Allocation has two steps. Reserve() counts bytes against the limit and never blocks, so an actor
/// can accept or refuse work at once. Take() gets the block later, on a stream.
class Allocator {
 public:
  Allocator(std::shared_ptr<Executor> executor, MemoryKind kind, int64_t limit);
  ~Allocator();

  bool Reserve(int64_t size);
  void Unreserve(int64_t size);

  /// A block for bytes that are reserved. May block. Empties the pool before it fails.
  absl::StatusOr<void*> Take(int64_t size);
  /// Takes back a block that no command uses any more.
  void Give(void* address, int64_t size);
  /// Returns the pool's blocks to the device.
  void Trim();

  Executor& executor() const { return *executor_; }
  MemoryKind kind() const { return kind_; }
  int64_t limit() const { return limit_; }
  /// Bytes as requested, now and at the most.
  int64_t in_use() const { return in_use_.load(); }
  int64_t peak() const { return peak_.load(); }
  int64_t pooled() const { return pooled_.load(); }

 private:
  struct Bin;
  // Sixteen size classes to each power of two.
  static constexpr int kClasses = 16 * 50;

  const std::shared_ptr<Executor> executor_;
  const MemoryKind kind_;
  const int64_t limit_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::atomic<int64_t> pooled_ = 0;
  std::array<std::atomic<Bin*>, kClasses> bins_ = {};  // Made on first use.
};

}  // namespace chorus
