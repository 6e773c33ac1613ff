#include "chorus/runtime/cuda/cuda_executor.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_queue.h"

namespace chorus::cuda {

CudaExecutor::CudaExecutor(std::shared_ptr<Gpu> gpu, int index, int sharers)
    : gpu_(std::move(gpu)),
      info_{.platform = "cuda",
            .index = index,
            .ordinal = gpu_->properties().ordinal,
            .memory_bytes = gpu_->usable_bytes() / sharers,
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
