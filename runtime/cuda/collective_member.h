#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <vector>

#include "chorus/runtime/collective/collective_call.h"
#include "chorus/runtime/collective/rendezvous.h"
#include "chorus/runtime/cuda/cuda_queue.h"
#include "chorus/runtime/cuda/nccl_clique.h"
#include "chorus/runtime/cuda/reduce_kernels.h"

namespace chorus::cuda {

/// One replica's means of communicating, which last from one execution to the next. Only the
/// thread that runs the replica's program uses it.
///
/// A group with a GPU per member uses NCCL. Any other, and whatever NCCL cannot do, uses copies
/// and our own kernels, ordered by events.
class CollectiveMember {
 public:
  static absl::StatusOr<std::unique_ptr<CollectiveMember>> Create(
      int replica, std::vector<std::shared_ptr<Executor>> executors,
      std::shared_ptr<const ReduceKernels> kernels);
  ~CollectiveMember();

  absl::Status Run(const CollectiveCall& call, Rendezvous& rendezvous,
                   const Cancellation& cancellation);
  /// The program that made the calls so far has returned.
  void EndExecution();

 private:
  using Calls = std::span<const CollectiveCall* const>;
  /// Issues commands that use the other members' memory. `index` is this member's place.
  using Access = absl::FunctionRef<absl::Status(Calls calls, int index)>;

  /// What is known of NCCL in a group. All members agree on `usable`; the first has the clique.
  struct Link {
    bool usable = true;
    std::shared_ptr<NcclClique> clique;
  };

  CollectiveMember() = default;
  const std::shared_ptr<Gpu>& GpuAt(int replica) const;
  bool IsLocal(int replica) const { return GpuAt(replica) == GpuAt(replica_); }
  size_t CountGpus(ReplicaGroup group) const;

  /// False if NCCL turns out not to work here.
  absl::StatusOr<bool> RunOnNccl(const CollectiveCall& call, Rendezvous& rendezvous,
                                 const Cancellation& cancellation);
  absl::StatusOr<bool> IssueOnNccl(Link& link, Calls calls, const Cancellation& cancellation);

  absl::Status AllReduce(const CollectiveCall& call, Rendezvous& rendezvous);
  absl::Status Pull(Calls calls, int index);
  /// Meets the group. If `active`, runs `access` after the others' earlier commands, and orders
  /// their later commands after it.
  absl::Status Exchange(const CollectiveCall& call, Rendezvous& rendezvous, bool active,
                        Access access);
  /// Reduces `size` bytes at `offset` of every member's input `buffer` into `outputs`.
  absl::Status Reduce(Calls calls, int index, size_t buffer, int64_t offset, int64_t size,
                      std::span<void* const> outputs);

  int replica_ = 0;
  /// That of the current execution, once it has made a call.
  CudaQueue* queue_ = nullptr;
  std::vector<std::shared_ptr<Executor>> executors_;
  std::shared_ptr<const ReduceKernels> kernels_;
  /// Where other GPUs' data lands before it is reduced. Empty if there is only one GPU.
  DeviceMemory landing_;
  std::map<std::vector<int>, Link> links_;
};

}  // namespace chorus::cuda
