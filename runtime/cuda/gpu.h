#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/cuda/context.h"
#include "chorus/runtime/cuda/cuda_fence.h"
#include "chorus/runtime/cuda/deferred_deleter.h"
#include "chorus/runtime/cuda/handle_pool.h"
#include "chorus/runtime/device/memory.h"

namespace chorus::cuda {

/// An open GPU, shared by the replicas on it: its context, memory pool, libraries' handles,
/// poller and deferred deleter. Safe on any thread. Destroying it waits for pending callbacks and
/// releases.
class Gpu {
 public:
  static absl::StatusOr<std::shared_ptr<Gpu>> Open(const Driver& driver,
                                                   DeviceProperties properties,
                                                   const TaskQueueFactory& queues);
  ~Gpu();

  const std::shared_ptr<Context>& context() const { return context_; }
  const Driver& driver() const { return context_->driver(); }
  const DeviceProperties& properties() const { return context_->properties(); }

  /// How many bytes of buffers are sure to fit, going by what was free when the GPU was opened.
  int64_t usable_bytes() const { return usable_bytes_; }
  /// As in Executor.
  absl::StatusOr<void*> Allocate(MemoryKind kind, int64_t size);
  void Free(MemoryKind kind, void* address);
  /// Lets `peer` reach this GPU's memory directly, if the hardware can. Copies work either way.
  void ShareWith(const Gpu& peer);

  /// As in HandlePool, and `create` runs with the context current. The loan must end before this
  /// GPU does, and after any work that uses memory of the handle's own. May block.
  absl::StatusOr<std::shared_ptr<void>> BorrowHandle(
      LibraryName library, absl::FunctionRef<absl::Status(void*& handle)> create,
      HandlePool::Destroy destroy);

  /// A fence on `stream`, with the context current.
  absl::StatusOr<std::shared_ptr<CudaFence>> Record(CUstream stream, std::vector<Premise> premises);
  /// Blocks until the callbacks of the fences that have been reached are gone.
  void FlushCallbacks();
  /// Has the deferred deleter run `job`, which must not own this GPU. Never blocks.
  void Dispose(DeferredDeleter::Job job) { deleter_.Submit(std::move(job)); }

 private:
  Gpu(std::shared_ptr<Context> context, const TaskQueueFactory& queues);
  absl::Status CreatePool();
  absl::Status MeasureMemory();
  absl::StatusOr<void*> TryAllocate(MemoryKind kind, size_t size);
  /// The context is current.
  CUresult CallAllocator(MemoryKind kind, size_t size, CUdeviceptr& address);
  /// Completes the pending frees and returns the pool's spare memory to the driver.
  absl::Status Reclaim();

  const std::shared_ptr<Context> context_;
  DeferredDeleter deleter_;
  const std::shared_ptr<Poller> poller_;
  const std::unique_ptr<TaskQueue> poller_queue_;
  std::atomic<uint64_t> fences_recorded_ = 0;
  const std::shared_ptr<HandlePool> handles_ = std::make_shared<HandlePool>();
  int64_t usable_bytes_ = 0;
  // Null on a device without pools. The stream only allocates and frees, so it is never busy.
  CUmemoryPool pool_ = nullptr;
  CUstream pool_stream_ = nullptr;
};

}  // namespace chorus::cuda
