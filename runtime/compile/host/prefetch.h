#pragma once

// Weights are read once for each execution, from main memory. Products ask for them early, also for
// those of the next product, so that the memory is busy while the processor computes.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>

#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {

inline constexpr int64_t kLineBytes = 64, kPageBytes = 4096;
/// A prefetch stalls while its page is looked up, so one line of each is asked for this much
/// sooner.
inline constexpr int64_t kPageLeadBytes = 10 * kPageBytes;

/// Brings a line into the core's second cache. The address need not be valid, so it is a number.
[[gnu::always_inline]] inline void Prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// `count` runs of `bytes`, each `stride` after the last.
struct Stripes {
  uintptr_t start = 0;
  int64_t bytes = 0, count = 1, stride = 0;

  Stripes From(const void* base) const {
    return {reinterpret_cast<uintptr_t>(base) + start, bytes, count, stride};
  }
};

/// What each thread of a later step reads first, counted from `base`.
struct Lookahead {
  const void* base = nullptr;
  std::span<const Stripes> by_thread;

  Stripes For(int thread) const {
    return thread < std::ssize(by_thread) ? by_thread[thread].From(base) : Stripes();
  }
};

/// Pieces of memory that a loop prefetches a few at a time. Those that do not fit are dropped.
class PrefetchQueue {
 public:
  static constexpr int64_t kPieceBytes = 4 * kLineBytes;

  [[gnu::always_inline]] static void PrefetchPiece(uintptr_t piece) {
    CHORUS_UNROLLED for (int at = 0; at < kPieceBytes; at += kLineBytes) Prefetch(piece + at);
  }

  void Clear() { next_ = end_ = 0; }
  void Add(const Stripes& stripes) {
    for (int64_t run = 0; run < stripes.count && end_ < kCapacity; ++run) {
      const uintptr_t start = stripes.start + run * stripes.stride;
      for (int64_t at = 0; at < stripes.bytes && end_ < kCapacity; at += kPieceBytes)
        pieces_[end_++] = start + at;
    }
  }
  /// Moves one of `shares` equal shares of what `other` has left to this queue.
  void TakeFrom(PrefetchQueue& other, int64_t shares) {
    for (const uintptr_t piece : other.Take(shares)) {
      if (end_ < kCapacity) pieces_[end_++] = piece;
    }
  }
  /// One of `shares` equal shares of what is left.
  std::span<const uintptr_t> Take(int64_t shares) {
    if (next_ == end_) return {};
    const int64_t count = (end_ - next_ + shares - 1) / shares;
    next_ += count;
    return {pieces_ + next_ - count, static_cast<size_t>(count)};
  }

 private:
  static constexpr int64_t kCapacity = 1536;

  int64_t next_ = 0, end_ = 0;
  uintptr_t pieces_[kCapacity];
};

}  // namespace chorus::compile
