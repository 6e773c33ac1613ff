#pragma once

#include <vector>

#include "chorus/runtime/core/host_buffer.h"

namespace chorus::cluster {

/// One encoded message: its fields, then its large buffers, which are shared and not copied.
using Frame = std::vector<HostBuffer>;

inline int64_t SizeOf(const Frame& frame) {
  int64_t size = 0;
  for (const HostBuffer& piece : frame) size += piece.size();
  return size;
}

/// A frame up to this size waits only for earlier ones in its lane.
inline constexpr int64_t kSmallFrameBytes = 16 << 10;

}  // namespace chorus::cluster
