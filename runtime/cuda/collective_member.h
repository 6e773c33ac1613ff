#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <vector>

#include "chorus/runtime/collective/collective_call.h"
#include "chorus/runtime/collective/rendezvous.h"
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
  /// The member's place in the execution that makes a call.
  struct Execution {
    Rendezvous& rendezvous;
    int rank;
    const Cancellation& cancellation;
  };

  /// The member of `executors[executor]`.
  static absl::StatusOr<std::unique_ptr<CollectiveMember>> Create(
      int executor, std::vector<std::shared_ptr<Executor>> executors,
      std::shared_ptr<const ReduceKernels> kernels);
  ~CollectiveMember();

  absl::Status Run(const CollectiveCall& call, const Execution& execution);

 private:
  using Calls = std::span<const CollectiveCall* const>;
  /// Issues commands that use the other members' memory. `index` is this member's place.
  using Access = absl::FunctionRef<absl::Status(Calls calls, int index)>;

  /// What is known of NCCL in a group. All members agree on `usable`; the first has the clique.
  struct Link {
    bool usable = true;
    std::shared_ptr<NcclClique> clique;
    /// The value of `nccl_calls_` when the clique was last used.
    uint64_t last_call = 0;
  };

  CollectiveMember() = default;
  const std::shared_ptr<Gpu>& gpu() const;
  // These take a place in the current call's group.
  Executor& ExecutorAt(size_t member) const { return *executors_[group_[member]]; }
  bool IsLocal(size_t member) const;
  size_t CountGpus() const;

  /// False if NCCL turns out not to work here.
  absl::StatusOr<bool> RunOnNccl(const CollectiveCall& call, const Execution& execution);
  absl::StatusOr<bool> IssueOnNccl(Link& link, Calls calls, const Cancellation& cancellation);
  /// Closes the clique that has been unused for longest, if there is no room for another.
  void MakeRoomForClique();

  absl::Status AllReduce(const CollectiveCall& call, const Execution& execution);
  absl::Status Pull(Calls calls, int index);
  /// Meets the group. If `active`, runs `access` after the others' earlier commands, and orders
  /// their later commands after it.
  absl::Status Exchange(const CollectiveCall& call, const Execution& execution, bool active,
                        Access access);
  /// Reduces `size` bytes at `offset` of every member's input `buffer` into `outputs`.
  absl::Status Reduce(Calls calls, int index, size_t buffer, int64_t offset, int64_t size,
                      std::span<void* const> outputs);

  int executor_ = 0;
  /// The current call's group, as indices of `executors_`. Unlike ranks, these mean the same in
  /// every execution.
  std::vector<int> group_;
  std::vector<std::shared_ptr<Executor>> executors_;
  std::shared_ptr<const ReduceKernels> kernels_;
  /// Where other GPUs' data lands before it is reduced. Empty if there is only one GPU.
  DeviceMemory landing_;
  /// By `group_`.
  std::map<std::vector<int>, Link> links_;
  uint64_t nccl_calls_ = 0;
};

}  // namespace chorus::cuda
