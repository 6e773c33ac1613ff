#include "chorus/runtime/cuda/cuda_platform.h"

#include <algorithm>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_collectives.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus {
namespace cuda {
namespace {

using OpenGpus = std::vector<std::weak_ptr<Gpu>>;

absl::StatusOr<int> CountDevices(const Driver& driver) {
  int count = 0;
  CHORUS_RETURN_IF_ERROR(driver.ToStatus(driver.DeviceGetCount(&count), "counting CUDA devices"));
  if (count == 0) return Unavailable("the CUDA driver finds no device");
  return count;
}

class CudaPlatform final : public Platform {
 public:
  /// The GPUs are added to `pumped`, if it is set, and then start no threads.
  explicit CudaPlatform(std::shared_ptr<OpenGpus> pumped) : pumped_(std::move(pumped)) {}

  absl::StatusOr<std::vector<DeviceDescription>> Devices() override {
    CHORUS_ASSIGN_OR_RETURN(const Driver driver, Driver::Open());
    CHORUS_ASSIGN_OR_RETURN(const int count, CountDevices(driver));
    std::vector<DeviceDescription> devices;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CHORUS_ASSIGN_OR_RETURN(const auto properties, DeviceProperties::Query(driver, ordinal));
      devices.push_back({properties.name, properties.memory_bytes, properties.unified_memory});
    }
    return devices;
  }

  absl::StatusOr<std::vector<std::shared_ptr<Executor>>> CreateExecutors(int replicas) override {
    if (replicas < 1) return InvalidArgument("there must be at least one replica");
    CHORUS_ASSIGN_OR_RETURN(const auto gpus, OpenUpTo(replicas));
    const int count = static_cast<int>(gpus.size());
    std::vector<std::shared_ptr<Executor>> executors;
    for (int replica = 0; replica < replicas; ++replica) {
      const int ordinal = replica % count;
      const int sharers = (replicas - ordinal + count - 1) / count;
      executors.push_back(std::make_shared<CudaExecutor>(gpus[ordinal], sharers));
    }
    return executors;
  }

  absl::StatusOr<std::shared_ptr<Collectives>> CreateCollectives(
      const std::vector<std::shared_ptr<Executor>>& executors) override {
    return MakeCudaCollectives(executors);
  }

 private:
  absl::StatusOr<std::vector<std::shared_ptr<Gpu>>> OpenUpTo(int wanted) {
    CHORUS_ASSIGN_OR_RETURN(const Driver driver, Driver::Open());
    CHORUS_ASSIGN_OR_RETURN(const int count, CountDevices(driver));
    const Threading threading = pumped_ ? Threading::kPumped : Threading::kOwnThreads;
    std::vector<std::shared_ptr<Gpu>> gpus;
    for (int ordinal = 0; ordinal < std::min(count, wanted); ++ordinal) {
      CHORUS_ASSIGN_OR_RETURN(auto properties, DeviceProperties::Query(driver, ordinal));
      CHORUS_ASSIGN_OR_RETURN(auto gpu, Gpu::Open(driver, std::move(properties), threading));
      for (const std::shared_ptr<Gpu>& earlier : gpus) {
        gpu->ShareWith(*earlier);
        earlier->ShareWith(*gpu);
      }
      if (pumped_) pumped_->push_back(gpu);
      gpus.push_back(std::move(gpu));
    }
    return gpus;
  }

  const std::shared_ptr<OpenGpus> pumped_;
};

bool Pump(const OpenGpus& gpus) {
  bool busy = false;
  // By index, since a callback may open more.
  for (size_t i = 0; i < gpus.size(); ++i) {
    if (const std::shared_ptr<Gpu> gpu = gpus[i].lock()) busy |= gpu->Pump();
  }
  return busy;
}

}  // namespace
}  // namespace cuda

std::unique_ptr<Platform> MakeCudaPlatform() {
  return std::make_unique<cuda::CudaPlatform>(nullptr);
}

PumpedCudaPlatform MakePumpedCudaPlatform() {
  auto gpus = std::make_shared<cuda::OpenGpus>();
  return {std::make_unique<cuda::CudaPlatform>(gpus), [gpus] { return cuda::Pump(*gpus); }};
}

}  // namespace chorus
