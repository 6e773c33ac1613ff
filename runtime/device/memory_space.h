#pragma once

// HLO's memory spaces, written S(n) in a layout. They have XLA's numbers.

#include <optional>

#include "chorus/runtime/device/memory.h"

namespace chorus {

inline constexpr int kHostMemorySpace = 5;
/// Chorus's own, and far from those that XLA uses.
inline constexpr int kUnifiedMemorySpace = 100;

/// The kind of memory that a space stands for; nothing if the space is unknown.
constexpr std::optional<MemoryKind> KindOfMemorySpace(int space) {
  // XLA's pageable host memory is pinned here, since a device could not reach it otherwise.
  constexpr int kUnpinnedHostSpace = 6, kCollectiveSpace = 7;
  if (space == kHostMemorySpace || space == kUnpinnedHostSpace) return MemoryKind::kPinnedHost;
  if (space == kUnifiedMemorySpace) return MemoryKind::kUnified;
  if (space >= 0 && space <= kCollectiveSpace) return MemoryKind::kDevice;
  return std::nullopt;
}

}  // namespace chorus
