// NcclClique in a build without nccl.h.

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/nccl_clique.h"

namespace chorus::cuda {

absl::StatusOr<std::shared_ptr<NcclClique>> NcclClique::Connect(
    std::vector<std::shared_ptr<Context>>, const Cancellation&) {
  return Unavailable("Chorus was built without NCCL");
}

bool NcclClique::Supports(const CollectiveCall&) { return false; }

}  // namespace chorus::cuda
