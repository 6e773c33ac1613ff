#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chorus/runtime/core/element_type.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/command_queue.h"

namespace chorus {

enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

/// One member of an execution. Its rank is its position in the execution's list of them.
struct Participant {
  /// The runtime-wide number, by which messages and other processes name it.
  int replica = 0;
  /// ExecutorInfo::index, or -1 if the replica is in another process.
  int executor = -1;
};

/// The ranks that take part with the caller, itself included, in the order of their data.
using ReplicaGroup = std::span<const int>;

/// InvalidArgument unless `rank`, which `collective` names, is one of an execution's `count`.
inline absl::Status CheckRank(const char* collective, int rank, size_t count) {
  if (rank >= 0 && std::cmp_less(rank, count)) return absl::OkStatus();
  return InvalidArgument(collective, " names replica ", rank, ", but there are ", count);
}

/// An array to reduce: pred, 8- to 64-bit integers, f16, bf16, f32 or f64.
struct ReduceBuffer {
  ElementType type;
  DeviceMemory input;
  DeviceMemory output;
};

/// One replica's collectives during one execution.
///
/// Calls are ordered on `queue`, and may block until the group has arrived. They fail with the
/// cause when this member is cancelled, and with FailedPrecondition if a member has finished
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
  /// Called by every member with the same (source, target) pairs of ranks. One that is no target
  /// gets zeros.
  virtual absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                               DeviceMemory input, DeviceMemory output) = 0;
};

/// The collectives of one execution. Its state goes with it, so a failure leaves nothing behind.
class CollectiveSession {
 public:
  virtual ~CollectiveSession() = default;

  /// Called on the member's thread before its program runs. `cancellation` is the member's own,
  /// and stays valid until Leave.
  virtual Communicator& Join(int rank, const Cancellation& cancellation) = 0;
  /// Called on the member's thread once its program has returned. Only success makes the peers
  /// that wait for it fail with "finished without joining". If it fails, or never joins, they wait
  /// until they are cancelled themselves. One that never joined need not leave.
  virtual void Leave(int rank, bool succeeded) = 0;
  /// Whom this process's members wait for, by runtime-wide number, as in "all-reduce is waiting
  /// for replica 2"; or empty. Any thread.
  virtual std::string DescribeWaits() const = 0;
};

/// The means by which a runtime's replicas communicate.
///
/// Sessions of disjoint or overlapping lists may run at the same time. Each device runs its own one
/// at a time, in rising order of launch, and may skip any.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// The session that this process's members of an execution share. `launch` is at least 1, and
  /// the same in every process. Safe on any thread, never blocks and has no side effect, so a
  /// session may be thrown away unused.
  virtual std::unique_ptr<CollectiveSession> Begin(uint64_t launch,
                                                   std::vector<Participant> participants) = 0;
};

}  // namespace chorus
