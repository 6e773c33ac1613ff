#include "chorus/runtime/cuda/gpu.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/poller.h"

namespace chorus::cuda {

absl::StatusOr<std::shared_ptr<Gpu>> Gpu::Open(const Driver& driver, DeviceProperties properties,
                                               const TaskQueueFactory& queues) {
  CHORUS_ASSIGN_OR_RETURN(auto context, Context::Retain(driver, std::move(properties)));
  std::shared_ptr<Gpu> gpu(new Gpu(std::move(context), queues));
  CHORUS_RETURN_IF_ERROR(gpu->deleter_.Start());
  // The task owns the poller, since a callback may drop the last reference to its GPU.
  CHORUS_RETURN_IF_ERROR(gpu->poller_queue_->Submit([poller = gpu->poller_] { poller->Run(); }));
  if (gpu->properties().memory_pools) {
    CHORUS_RETURN_IF_ERROR(gpu->context_->Run([&] { return gpu->CreatePool(); }));
  }
  CHORUS_RETURN_IF_ERROR(gpu->context_->Run([&] { return gpu->MeasureMemory(); }));
  return gpu;
}

Gpu::Gpu(std::shared_ptr<Context> context, const TaskQueueFactory& queues)
    : context_(std::move(context)),
      deleter_(context_, queues("chorus-deleter")),
      poller_(std::make_shared<Poller>()),
      poller_queue_(queues("chorus-poller")) {}

Gpu::~Gpu() {
  Dispose([handles = handles_](const Driver&) { handles->DestroyAll(); });
  Dispose([pool = pool_, stream = pool_stream_](const Driver& driver) {
    if (stream != nullptr) {
      driver.StreamSynchronize(stream);
      driver.StreamDestroy(stream);
    }
    if (pool != nullptr) driver.MemPoolDestroy(pool);
  });
  poller_->Stop();
  poller_queue_->Stop();
}

absl::Status Gpu::CreatePool() {
  CUstream stream = nullptr;
  CHORUS_RETURN_IF_ERROR(
      context_->Check(driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream"));
  pool_stream_ = stream;

  CUmemPoolProps wanted = {};
  wanted.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.location = {CU_MEM_LOCATION_TYPE_DEVICE, properties().ordinal};
  CUmemoryPool pool = nullptr;
  CHORUS_RETURN_IF_ERROR(
      context_->Check(driver().MemPoolCreate(&pool, &wanted), "creating a memory pool"));
  pool_ = pool;
  cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
  return context_->Check(
      driver().MemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
      "configuring a memory pool");
}

absl::Status Gpu::MeasureMemory() {
  size_t free = 0, total = 0;
  CHORUS_RETURN_IF_ERROR(context_->Check(driver().MemGetInfo(&free, &total), "measuring memory"));
  // This much is left for what no limit counts: code, programs' constants, the libraries' own
  // memory and the driver's rounding.
  const size_t headroom = std::min(free / 8, size_t{1} << 30);
  // An Allocator rounds each block up by at most a sixteenth.
  usable_bytes_ = static_cast<int64_t>((free - headroom) / 17 * 16);
  return absl::OkStatus();
}

void Gpu::ShareWith(const Gpu& peer) {
  if (pool_ == nullptr) return;
  context_->Clean([&] {
    int reachable = 0;
    driver().DeviceCanAccessPeer(&reachable, peer.properties().device, properties().device);
    if (reachable == 0) return;
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, peer.properties().ordinal},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    driver().MemPoolSetAccess(pool_, &access, 1);
  });
}

absl::StatusOr<void*> Gpu::Allocate(MemoryKind kind, int64_t size) {
  if (kind == MemoryKind::kUnified && !properties().unified_memory) {
    return Unimplemented("CUDA device ", properties().ordinal, " (", properties().name,
                         ") does not support unified memory");
  }
  const auto bytes = static_cast<size_t>(std::max<int64_t>(size, 1));
  absl::StatusOr<void*> address = TryAllocate(kind, bytes);
  if (!absl::IsResourceExhausted(address.status())) return address;
  CHORUS_RETURN_IF_ERROR(Reclaim());
  return TryAllocate(kind, bytes);
}

absl::StatusOr<void*> Gpu::TryAllocate(MemoryKind kind, size_t size) {
  CUdeviceptr address = 0;
  const auto allocate = [&] {
    const CUresult result = CallAllocator(kind, size, address);
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    return context_->Check(result, Cat("allocating ", size, " bytes of ", Name(kind), " memory"));
  };
  const bool pooled = kind == MemoryKind::kDevice && pool_ != nullptr;
  CHORUS_RETURN_IF_ERROR(pooled ? context_->Run(allocate) : context_->RunBlocking(allocate));
  return reinterpret_cast<void*>(address);
}

CUresult Gpu::CallAllocator(MemoryKind kind, size_t size, CUdeviceptr& address) {
  if (kind == MemoryKind::kPinnedHost) {
    void* pinned = nullptr;
    const CUresult result =
        driver().MemHostAlloc(&pinned, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    address = ToDevicePointer(pinned);
    return result;
  }
  if (kind == MemoryKind::kUnified)
    return driver().MemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL);
  if (pool_ == nullptr) return driver().MemAlloc(&address, size);
  CUresult result = driver().MemAllocFromPoolAsync(&address, size, pool_, pool_stream_);
  if (result != CUDA_SUCCESS) return result;
  // Only then may other streams use it.
  result = driver().StreamSynchronize(pool_stream_);
  if (result != CUDA_SUCCESS) driver().MemFreeAsync(address, pool_stream_);
  return result;
}

absl::Status Gpu::Reclaim() {
  CHORUS_RETURN_IF_ERROR(deleter_.Flush());
  if (pool_ == nullptr) return absl::OkStatus();
  return context_->RunBlocking([&] {
    CHORUS_RETURN_IF_ERROR(
        context_->Check(driver().StreamSynchronize(pool_stream_), "waiting for frees"));
    return context_->Check(driver().MemPoolTrimTo(pool_, 0), "trimming the memory pool");
  });
}

void Gpu::Free(MemoryKind kind, void* address) {
  Dispose([kind, address, stream = pool_stream_](const Driver& driver) {
    if (kind == MemoryKind::kPinnedHost) {
      driver.MemFreeHost(address);
    } else if (kind == MemoryKind::kDevice && stream != nullptr) {
      driver.MemFreeAsync(ToDevicePointer(address), stream);
    } else {
      driver.MemFree(ToDevicePointer(address));
    }
  });
}

absl::StatusOr<std::shared_ptr<void>> Gpu::BorrowHandle(
    LibraryName library, absl::FunctionRef<absl::Status(void*& handle)> create,
    HandlePool::Destroy destroy) {
  const auto create_in_context = [&]() -> absl::StatusOr<void*> {
    void* handle = nullptr;
    CHORUS_RETURN_IF_ERROR(context_->RunBlocking([&] { return create(handle); }));
    return handle;
  };
  return handles_->Borrow(library, create_in_context, std::move(destroy));
}

absl::StatusOr<std::shared_ptr<CudaFence>> Gpu::Record(CUstream stream,
                                                       std::vector<Premise> premises) {
  CHORUS_ASSIGN_OR_RETURN(auto event, RecordedEvent::Record(context_, stream));
  return std::make_shared<CudaFence>(std::move(event), std::move(premises), poller_, stream,
                                     fences_recorded_.fetch_add(1, std::memory_order_relaxed));
}

void Gpu::FlushCallbacks() { poller_->Flush(); }

}  // namespace chorus::cuda
