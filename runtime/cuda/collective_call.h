#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "chorus/runtime/collective/communicator.h"

namespace chorus::cuda {

/// One member's side of a collective.
struct CollectiveCall {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll, kPermute };

  bool reduces() const { return kind == kAllReduce || kind == kReduceScatter; }
  DeviceMemory input() const { return buffers[0].input; }
  DeviceMemory output() const { return buffers[0].output; }

  Kind kind;
  CommandQueue* queue;
  ReplicaGroup group;
  /// Only an all-reduce has several, and only reductions look at the type.
  std::span<const ReduceBuffer> buffers;
  Reduction reduction = Reduction::kSum;
  std::span<const std::pair<int, int>> pairs;
};

}  // namespace chorus::cuda
