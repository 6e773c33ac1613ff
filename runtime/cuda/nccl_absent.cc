// NcclClique in a build without nccl.h.

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/nccl_clique.h"

namespace chorus::cuda {

absl::Status NcclClique::Load() { return Unavailable("Chorus was built without nccl.h"); }

absl::StatusOr<std::shared_ptr<NcclClique>> NcclClique::Connect(
    std::vector<std::shared_ptr<Context>>, const Cancellation&) {
  return Load();
}

absl::StatusOr<std::string> NcclClique::NewId() { return Load(); }

absl::StatusOr<std::shared_ptr<NcclClique>> NcclClique::Join(std::shared_ptr<Context>,
                                                             std::string_view, int, int) {
  return Load();
}

bool NcclClique::Supports(const CollectiveCall&) { return false; }

}  // namespace chorus::cuda
