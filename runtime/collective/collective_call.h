#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

/// One member's side of a collective.
struct CollectiveCall {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll, kPermute };

  /// A constant, such as "all-reduce".
  const char* name() const;
  /// Of everything that the members must agree on.
  uint64_t Fingerprint() const;
  bool reduces() const { return kind == kAllReduce || kind == kReduceScatter; }
  DeviceMemory input() const { return buffers[0].input; }
  DeviceMemory output() const { return buffers[0].output; }

  Kind kind;
  CommandQueue* queue;
  /// Every rank, for a permute.
  ReplicaGroup group;
  /// Only an all-reduce has several, and only reductions look at the type.
  std::span<const ReduceBuffer> buffers;
  Reduction reduction = Reduction::kSum;
  std::span<const std::pair<int, int>> pairs;
};

/// A communicator that takes every collective in one form, once its ranks have been checked.
/// It zeroes the output of a permute's non-target, whose call then has an empty one.
class CallCommunicator : public Communicator {
 public:
  /// `participants` outlive the communicator.
  CallCommunicator(int rank, std::span<const Participant> participants)
      : rank_(rank), participants_(participants) {}

  int rank() const { return rank_; }
  std::span<const Participant> participants() const { return participants_; }

  absl::Status AllReduce(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                         std::span<const ReduceBuffer> buffers) final;
  absl::Status ReduceScatter(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                             const ReduceBuffer& buffer) final;
  absl::Status AllGather(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                         DeviceMemory output) final;
  absl::Status AllToAll(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                        DeviceMemory output) final;
  absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                       DeviceMemory input, DeviceMemory output) final;

 private:
  virtual absl::Status Run(const CollectiveCall& call) = 0;
  absl::Status CheckAndRun(const CollectiveCall& call);

  const int rank_;
  const std::span<const Participant> participants_;
  /// Filled by the first permute.
  std::vector<int> everyone_;
};

}  // namespace chorus
