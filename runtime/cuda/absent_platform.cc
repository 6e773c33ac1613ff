// The CUDA platform of a build without the toolkit.

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/cuda/libraries.h"
#include "chorus/runtime/cuda/nccl_fabric.h"

namespace chorus {
namespace {

absl::Status NotBuilt() {
  return Unavailable(
      "Chorus was built without CUDA; install the CUDA toolkit and configure with "
      "-DCHORUS_CUDA=ON");
}

class AbsentPlatform final : public Platform {
 public:
  absl::StatusOr<std::vector<DeviceDescription>> Devices() override { return NotBuilt(); }
  absl::StatusOr<std::vector<std::shared_ptr<Executor>>> CreateExecutors(int) override {
    return NotBuilt();
  }
  absl::StatusOr<std::shared_ptr<Collectives>> CreateCollectives(
      const std::vector<std::shared_ptr<Executor>>&) override {
    return NotBuilt();
  }
};

}  // namespace

std::unique_ptr<Platform> MakeCudaPlatform(const TaskQueueFactory& /*queues*/) {
  return std::make_unique<AbsentPlatform>();
}

absl::StatusOr<cuda::LibraryVersion> cuda::DescribeLibrary(LibraryName) { return NotBuilt(); }

absl::StatusOr<std::unique_ptr<Fabric>> MakeNcclFabric(const Executor&, FallbackObserver) {
  return NotBuilt();
}

}  // namespace chorus
