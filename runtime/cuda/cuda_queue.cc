#include "chorus/runtime/cuda/cuda_queue.h"

#include <algorithm>
#include <utility>

#include "chorus/runtime/core/status.h"

namespace chorus::cuda {

CudaQueue::CudaQueue(CudaExecutor& executor, CUstream stream)
    : executor_(executor),
      context_(*executor.gpu()->context()),
      driver_(context_.driver()),
      stream_(stream) {}

CudaQueue::~CudaQueue() {
  context_.Clean([&] {
    Drain().IgnoreError();
    driver_.StreamDestroy(stream_);
  });
  // What they own would otherwise keep the device open after its runtime is gone.
  executor_.gpu()->FlushCallbacks();
}

absl::Status CudaQueue::Enter() {
  if (!in_job_) premises_.clear();
  return context_.Push();
}

void CudaQueue::RelyOn(Premise premise) {
  const auto known = std::ranges::find(premises_, premise.source, &Premise::source);
  if (known == premises_.end()) {
    premises_.push_back(std::move(premise));
  } else if (known->position < premise.position) {
    *known = std::move(premise);
  }
}

absl::Status CudaQueue::CopyToDevice(const void* from, DeviceMemory to) {
  return CopyBytes(from, to.address, to.size, "copying to the device");
}

absl::Status CudaQueue::CopyToHost(DeviceMemory from, void* to) {
  return CopyBytes(from.address, to, from.size, "copying to the host");
}

absl::Status CudaQueue::Copy(DeviceMemory from, DeviceMemory to) {
  return CopyBytes(from.address, to.address, from.size, "copying on the device");
}

absl::Status CudaQueue::CopyFromPeer(Executor& peer, DeviceMemory from, DeviceMemory to) {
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

absl::Status CudaQueue::Fill(DeviceMemory memory, uint8_t value) {
  if (memory.size == 0) return absl::OkStatus();
  return context_.Check(
      driver_.MemsetD8Async(ToDevicePointer(memory.address), value, memory.size, stream_),
      "filling memory");
}

absl::Status CudaQueue::Advise(DeviceMemory unified, MemoryAdvice advice) {
  if (unified.size == 0) return absl::OkStatus();
  const CUdeviceptr address = ToDevicePointer(unified.address);
  const bool host = advice == MemoryAdvice::kPrefetchToHost || advice == MemoryAdvice::kPreferHost;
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

absl::StatusOr<FenceRef> CudaQueue::Record() { return executor_.gpu()->Record(stream_, premises_); }

absl::Status CudaQueue::WaitFor(Fence& fence) {
  const auto& recorded = static_cast<const CudaFence&>(fence);
  if (recorded.done()) return recorded.status();
  const std::shared_ptr<RecordedEvent>& event = recorded.event();

  for (const Premise& premise : recorded.premises()) RelyOn(premise);
  if (event->context().handle() != context_.handle()) {
    RelyOn({recorded.stream(), recorded.position(),
            [event] { return event->Poll(), event->status(); }});
  }
  return context_.Check(driver_.StreamWaitEvent(stream_, event->handle(), CU_EVENT_WAIT_DEFAULT),
                        "waiting for an event");
}

absl::Status CudaQueue::Synchronize() {
  const absl::StatusOr<FenceRef> fence = Record();
  return fence.ok() ? (*fence)->Wait() : Drain();
}

absl::Status CudaQueue::CopyBytes(const void* from, void* to, int64_t size,
                                  std::string_view action) {
  if (size == 0) return absl::OkStatus();
  // With unified addressing the driver tells the kinds of memory apart by their addresses.
  return context_.Check(
      driver_.MemcpyAsync(ToDevicePointer(to), ToDevicePointer(from), size, stream_), action);
}

absl::StatusOr<bool> CudaQueue::IsPinned(const void* address) {
  unsigned type = 0;
  CHORUS_RETURN_IF_ERROR(
      context_.Check(driver_.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                 ToDevicePointer(address)),
                     "looking up an address"));
  return type == CU_MEMORYTYPE_HOST;
}

absl::Status CudaQueue::Drain() {
  CUresult result = driver_.StreamSynchronize(stream_);
  if (result != CUDA_SUCCESS && !IsSticky(result)) result = driver_.StreamSynchronize(stream_);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return context_.Lose(driver_.ToStatus(result, "queued work"));
}

}  // namespace chorus::cuda
