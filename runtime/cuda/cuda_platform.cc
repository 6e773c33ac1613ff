#include "chorus/runtime/cuda/cuda_platform.h"

#include <algorithm>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_collectives.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus {
namespace cuda {
namespace {

absl::StatusOr<int> CountDevices(const Driver& driver) {
  int count = 0;
  CHORUS_RETURN_IF_ERROR(driver.ToStatus(driver.DeviceGetCount(&count), "counting CUDA devices"));
  if (count == 0) return Unavailable("the CUDA driver finds no device");
  return count;
}

class CudaPlatform final : public Platform {
 public:
  explicit CudaPlatform(TaskQueueFactory queues) : queues_(std::move(queues)) {}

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
      executors.push_back(std::make_shared<CudaExecutor>(gpus[ordinal], replica, sharers));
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
    std::vector<std::shared_ptr<Gpu>> gpus;
    for (int ordinal = 0; ordinal < std::min(count, wanted); ++ordinal) {
      CHORUS_ASSIGN_OR_RETURN(auto properties, DeviceProperties::Query(driver, ordinal));
      CHORUS_ASSIGN_OR_RETURN(auto gpu, Gpu::Open(driver, std::move(properties), queues_));
      for (const std::shared_ptr<Gpu>& earlier : gpus) {
        gpu->ShareWith(*earlier);
        earlier->ShareWith(*gpu);
      }
      gpus.push_back(std::move(gpu));
    }
    return gpus;
  }

  const TaskQueueFactory queues_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Platform> MakeCudaPlatform(const TaskQueueFactory& queues) {
  return std::make_unique<cuda::CudaPlatform>(queues);
}

}  // namespace chorus
