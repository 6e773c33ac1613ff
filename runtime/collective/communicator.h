#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "chorus/runtime/core/element_type.h"
#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/command_queue.h"

namespace chorus {

enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

/// The replicas that take part with the caller, itself included, in the order of their data.
using ReplicaGroup = std::span<const int>;

/// An array to reduce: pred, 8- to 64-bit integers, f16, bf16, f32 or f64.
struct ReduceBuffer {
  ElementType type;
  DeviceMemory input;
  DeviceMemory output;
};

/// One replica's collectives during one execution.
///
/// Calls are ordered on `queue`, and may block until the group has arrived. They fail with the
/// cause when the execution is cancelled, and with FailedPrecondition if a member has finished
/// without joining. Inputs and outputs do not overlap, except that AllReduce may work in place.
/// Every member gets the same bits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual absl::Status AllReduce(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                                 std::span<const ReduceBuffer> buffers) = 0;
  /// Member k gets the reduction of the k-th of the input's equal parts.
  virtual absl::Status ReduceScatter(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                                     const ReduceBuffer& buffer) = 0;
  /// The output is the members' inputs, end to end.
  virtual absl::Status AllGather(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                                 DeviceMemory output) = 0;
  /// Part j of member k's input becomes part k of member j's output.
  virtual absl::Status AllToAll(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                                DeviceMemory output) = 0;
  /// Called by every replica with the same (source, target) pairs. One that is no target gets
  /// zeros.
  virtual absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                               DeviceMemory input, DeviceMemory output) = 0;
};

/// The collectives of one execution. Its state goes with it, so a failure leaves nothing behind.
class CollectiveSession {
 public:
  virtual ~CollectiveSession() = default;

  virtual Communicator& communicator(int replica) = 0;
  /// Says, on the replica's thread, that its program has returned.
  virtual void Leave(int replica) = 0;
  /// Who waits for whom, as in "all-reduce is waiting for replica 2", or empty. Any thread.
  virtual std::string DescribeWaits() const = 0;
};

/// The means by which a set of replicas communicates.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// Never blocks. Sessions are begun in launch order; `cancellation` outlives the session.
  virtual std::unique_ptr<CollectiveSession> Begin(const Cancellation& cancellation) = 0;
};

}  // namespace chorus
