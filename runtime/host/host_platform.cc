#include "chorus/runtime/host/host_platform.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "chorus/runtime/collective/shared_memory_collectives.h"
#include "chorus/runtime/core/aligned_memory.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus {
namespace {

// Commands end before they return. A Stream's thread is what makes them asynchronous.
class HostQueue final : public CommandQueue {
 public:
  explicit HostQueue(Executor& executor) : executor_(executor) {}

  Executor& executor() override { return executor_; }
  void* native_handle() override { return nullptr; }
  absl::Status Enter() override { return absl::OkStatus(); }
  void Leave() override {}

  absl::Status CopyToDevice(const void* from, DeviceMemory to) override {
    if (to.size > 0) std::memcpy(to.address, from, to.size);
    return absl::OkStatus();
  }
  absl::Status CopyToHost(DeviceMemory from, void* to) override {
    return CopyToDevice(from.address, {to, from.size});
  }
  absl::Status Copy(DeviceMemory from, DeviceMemory to) override {
    return CopyToHost(from, to.address);
  }
  absl::Status CopyFromPeer(Executor& /*peer*/, DeviceMemory from, DeviceMemory to) override {
    return Copy(from, to);
  }
  absl::Status Fill(DeviceMemory memory, uint8_t value) override {
    if (memory.size > 0) std::memset(memory.address, value, memory.size);
    return absl::OkStatus();
  }
  absl::Status Advise(DeviceMemory /*unified*/, MemoryAdvice /*advice*/) override {
    return absl::OkStatus();
  }

  absl::StatusOr<FenceRef> Record() override { return FenceRef(); }
  absl::Status WaitFor(Fence& fence) override { return fence.Wait(); }
  absl::Status Synchronize() override { return absl::OkStatus(); }

 private:
  Executor& executor_;
};

class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(ExecutorInfo info) : info_(std::move(info)) {}

  const ExecutorInfo& info() const override { return info_; }
  std::shared_ptr<Executor> Clone() const override { return std::make_shared<HostExecutor>(info_); }

  absl::StatusOr<void*> Allocate(MemoryKind /*kind*/, int64_t size) override {
    if (void* memory = AllocateAligned(size)) return memory;
    return ResourceExhausted("the host cannot allocate ", size, " bytes");
  }
  void Free(MemoryKind /*kind*/, void* address, int64_t /*size*/) override { std::free(address); }

  absl::StatusOr<std::unique_ptr<CommandQueue>> CreateQueue() override {
    return std::make_unique<HostQueue>(*this);
  }
  absl::Status health() const override { return absl::OkStatus(); }

 private:
  const ExecutorInfo info_;
};

class HostPlatform final : public Platform {
 public:
  explicit HostPlatform(int threads) : threads_(threads > 0 ? threads : UsableCores()) {}

  absl::StatusOr<std::vector<DeviceDescription>> Devices() override {
    return std::vector<DeviceDescription>{
        {Cat(ProcessorName(), ", ", threads_, threads_ == 1 ? " core" : " cores"),
         UsableMemoryBytes(), true}};
  }

  absl::StatusOr<std::vector<std::shared_ptr<Executor>>> CreateExecutors(int replicas) override {
    if (replicas < 1) return InvalidArgument("there must be at least one replica");
    ExecutorInfo info = {.platform = "host",
                         .memory_bytes = UsableMemoryBytes() / replicas,
                         .threads = std::max(threads_ / replicas, 1),
                         .host_addressable = true,
                         .unified_memory = true};
    std::vector<std::shared_ptr<Executor>> executors(replicas);
    for (; info.index < replicas; ++info.index)
      executors[info.index] = std::make_shared<HostExecutor>(info);
    return executors;
  }

  absl::StatusOr<std::shared_ptr<Collectives>> CreateCollectives(
      const std::vector<std::shared_ptr<Executor>>& /*executors*/) override {
    return MakeSharedMemoryCollectives();
  }

 private:
  const int threads_;
};

}  // namespace

std::unique_ptr<Platform> MakeHostPlatform(int threads) {
  return std::make_unique<HostPlatform>(threads);
}

}  // namespace chorus
