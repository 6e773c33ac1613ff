#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace chorus {

/// Keeps a few freed blocks for the next requests of the same size. The C library would give a
/// stream's large items back to the kernel, and faulting one in again costs more than filling it.
/// Lock-free, and safe on any thread.
class SpareBlocks {
 public:
  static constexpr int64_t kSmallest = 128 << 10;
  /// A full feed of the default size, and the items on their way in and out.
  static constexpr int64_t kCapacity = 96 << 20;

  /// As AllocateAligned.
  void* Allocate(int64_t size);
  /// `block` has come from Allocate(size).
  void Free(void* block, int64_t size);
  /// Gives what is kept back to the C library.
  void Clear();

  int64_t kept_bytes() const { return kept_bytes_; }

 private:
  /// A kept block starts with its size, which only its taker may read. `size` is a hint.
  struct Slot {
    std::atomic<int64_t*> block = nullptr;
    std::atomic<int64_t> size = 0;
  };

  int64_t* Take(Slot& slot);
  void DropOne();

  std::array<Slot, 32> slots_;
  std::atomic<int64_t> kept_bytes_ = 0;
  std::atomic<unsigned> next_dropped_ = 0;
};

}  // namespace chorus
