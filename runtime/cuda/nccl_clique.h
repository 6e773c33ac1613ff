#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "chorus/runtime/cuda/collective_call.h"
#include "chorus/runtime/cuda/context.h"

namespace chorus::cuda {

/// The NCCL communicators of one group of replicas, each on a GPU of its own.
///
/// One thread issues a collective for every rank, after all have arrived. So an NCCL kernel never
/// waits for a replica that may not come, and cancellation has nothing to abort.
class NcclClique {
 public:
  /// Loads NCCL and connects the GPUs, in the order of their ranks. Blocks.
  static absl::StatusOr<std::shared_ptr<NcclClique>> Connect(
      std::vector<std::shared_ptr<Context>> contexts, const Cancellation& cancellation);

  /// Whether NCCL has the call's types, and gives the same results as the host's collectives.
  static bool Supports(const CollectiveCall& call);

  virtual ~NcclClique() = default;

  /// Queues the collective on each rank's queue, whose fences then fail if the clique is aborted.
  /// One thread at a time. A failure aborts.
  virtual absl::Status Issue(std::span<const CollectiveCall* const> ranks) = 0;
  /// Ends the running kernels, which would wait for ever on a lost GPU. Any thread; may block.
  virtual void Abort() = 0;
  virtual bool aborted() const = 0;
};

}  // namespace chorus::cuda
