#include "chorus/runtime/cuda/cuda_executor.h"

#include "chorus/runtime/core/status.h"

namespace chorus::cuda {
namespace {

/// A non-blocking CUDA stream.
class CudaQueue final : public CommandQueue {
 public:
  CudaQueue(CudaExecutor& executor, CUstream stream)
      : executor_(executor),
        context_(*executor.gpu()->context()),
        driver_(context_.driver()),
        stream_(stream) {}

  ~CudaQueue() override {
    context_.Clean([&] {
      Drain().IgnoreError();
      driver_.StreamDestroy(stream_);
    });
  }

  Executor& executor() override { return executor_; }
  void* native_handle() override { return stream_; }
  absl::Status Enter() override { return context_.Push(); }
  void Leave() override { context_.Pop(); }

  absl::Status CopyToDevice(const void* from, DeviceMemory to) override {
    return CopyBytes(from, to.address, to.size, "copying to the device");
  }
  absl::Status CopyToHost(DeviceMemory from, void* to) override {
    return CopyBytes(from.address, to, from.size, "copying to the host");
  }
  absl::Status Copy(DeviceMemory from, DeviceMemory to) override {
    return CopyBytes(from.address, to.address, from.size, "copying on the device");
  }

  absl::Status CopyFromPeer(Executor& peer, DeviceMemory from, DeviceMemory to) override {
    const Context& source = *GpuOf(peer)->context();
    if (from.size == 0 || source.handle() == context_.handle()) return Copy(from, to);
    CHORUS_RETURN_IF_ERROR(source.health());
    // A pool's memory may be out of the peer's reach, and only the peer copy then finds a route.
    for (const void* address : {from.address, to.address}) {
      CHORUS_ASSIGN_OR_RETURN(const bool on_host, IsPinned(address));
      if (on_host) return Copy(from, to);
    }
    return context_.Check(
        driver_.MemcpyPeerAsync(ToDevicePointer(to.address), context_.handle(),
                                ToDevicePointer(from.address), source.handle(), from.size, stream_),
        "copying from another device");
  }

  absl::Status Fill(DeviceMemory memory, uint8_t value) override {
    if (memory.size == 0) return absl::OkStatus();
    return context_.Check(
        driver_.MemsetD8Async(ToDevicePointer(memory.address), value, memory.size, stream_),
        "filling memory");
  }

  absl::Status Advise(DeviceMemory unified, MemoryAdvice advice) override {
    if (unified.size == 0) return absl::OkStatus();
    const CUdeviceptr address = ToDevicePointer(unified.address);
    const bool host =
        advice == MemoryAdvice::kPrefetchToHost || advice == MemoryAdvice::kPreferHost;
    const CUmemLocation location =
        host ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST, 0}
             : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, context_.properties().ordinal};
    if (advice == MemoryAdvice::kPrefetchToDevice || advice == MemoryAdvice::kPrefetchToHost) {
      return context_.Check(driver_.MemPrefetchAsync(address, unified.size, location, 0, stream_),
                            "prefetching unified memory");
    }
    const CUmem_advise kind = advice == MemoryAdvice::kReadMostly
                                  ? CU_MEM_ADVISE_SET_READ_MOSTLY
                                  : CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
    return context_.Check(driver_.MemAdvise(address, unified.size, kind, location),
                          "advising on unified memory");
  }

  absl::StatusOr<FenceRef> Record() override { return executor_.gpu()->Record(stream_); }

  absl::Status WaitFor(Fence& fence) override {
    const auto& recorded = static_cast<const CudaFence&>(fence);
    if (recorded.done()) return recorded.status();
    return context_.Check(driver_.StreamWaitEvent(stream_, recorded.event(), CU_EVENT_WAIT_DEFAULT),
                          "waiting for an event");
  }

  absl::Status Synchronize() override {
    const absl::StatusOr<FenceRef> fence = Record();
    return fence.ok() ? (*fence)->Wait() : Drain();
  }

 private:
  absl::Status CopyBytes(const void* from, void* to, int64_t size, std::string_view action) {
    if (size == 0) return absl::OkStatus();
    // With unified addressing the driver tells the kinds of memory apart by their addresses.
    return context_.Check(
        driver_.MemcpyAsync(ToDevicePointer(to), ToDevicePointer(from), size, stream_), action);
  }

  absl::StatusOr<bool> IsPinned(const void* address) {
    unsigned type = 0;
    CHORUS_RETURN_IF_ERROR(
        context_.Check(driver_.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                   ToDevicePointer(address)),
                       "looking up an address"));
    return type == CU_MEMORYTYPE_HOST;
  }

  /// Waits inside the driver. A stream that cannot be waited for ruins its device.
  absl::Status Drain() {
    CUresult result = driver_.StreamSynchronize(stream_);
    if (result != CUDA_SUCCESS && !IsSticky(result)) result = driver_.StreamSynchronize(stream_);
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    return context_.Lose(driver_.ToStatus(result, "queued work"));
  }

  CudaExecutor& executor_;
  Context& context_;
  const Driver& driver_;
  const CUstream stream_;
};

}  // namespace

CudaExecutor::CudaExecutor(std::shared_ptr<Gpu> gpu, int sharers)
    : gpu_(std::move(gpu)),
      info_{.platform = "cuda",
            .ordinal = gpu_->properties().ordinal,
            .memory_bytes = gpu_->properties().memory_bytes / sharers,
            .unified_memory = gpu_->properties().unified_memory} {}

absl::StatusOr<std::unique_ptr<CommandQueue>> CudaExecutor::CreateQueue() {
  Context& context = *gpu_->context();
  CUstream stream = nullptr;
  CHORUS_RETURN_IF_ERROR(context.Run([&] {
    return context.Check(context.driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                         "creating a stream");
  }));
  return std::make_unique<CudaQueue>(*this, stream);
}

}  // namespace chorus::cuda
