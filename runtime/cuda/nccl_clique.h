#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/collective/collective_call.h"
#include "chorus/runtime/cuda/context.h"

namespace chorus::cuda {

/// This process's NCCL communicators for one group of replicas, each on a GPU of its own.
///
/// If the whole group is here, one thread issues a collective for every rank, after all have
/// arrived. So an NCCL kernel never waits for a replica that may not come, and cancellation has
/// nothing to abort. Otherwise a clique is one rank, and destroying it aborts it.
class NcclClique {
 public:
  static constexpr size_t kIdBytes = 128;
  /// For NCCL's work on the host: connecting, queueing and closing. Kernels have no deadline.
  static constexpr absl::Duration kDeadline = absl::Minutes(2);

  /// Loads NCCL, or says why that fails.
  static absl::Status Load();
  /// Whether NCCL has the call's types, and gives the same results as the host's collectives.
  static bool Supports(const CollectiveCall& call);

  /// Connects a whole group's GPUs, in the order of their ranks. Blocks.
  static absl::StatusOr<std::shared_ptr<NcclClique>> Connect(
      std::vector<std::shared_ptr<Context>> contexts, const Cancellation& cancellation);

  /// The kIdBytes that one rank makes, and by which all then find each other.
  static absl::StatusOr<std::string> NewId();
  /// Starts connecting one of `size` ranks, which has ended when Poll() says so.
  static absl::StatusOr<std::shared_ptr<NcclClique>> Join(std::shared_ptr<Context> context,
                                                          std::string_view id, int rank, int size);

  virtual ~NcclClique() = default;

  /// Whether NCCL's work on the host has ended, or else an error that it has met at any time.
  virtual absl::StatusOr<bool> Poll() = 0;
  /// Queues the collective on each rank's queue. Those of a whole group have fences that then fail
  /// if the clique is aborted. One thread at a time, in a LaunchWindow. A failure aborts, as does
  /// `cancellation` if it is given.
  virtual absl::Status Issue(std::span<const CollectiveCall* const> ranks,
                             const Cancellation* cancellation) = 0;
  /// Ends the running kernels, which would wait for ever on a lost GPU. Any thread; may block.
  virtual void Abort() = 0;
  virtual bool aborted() const = 0;
};

}  // namespace chorus::cuda
