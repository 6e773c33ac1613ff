#pragma once

#include <memory>
#include <utility>

#include "chorus/runtime/cuda/gpu.h"
#include "chorus/runtime/device/executor.h"

namespace chorus::cuda {

/// One replica's access to a GPU.
class CudaExecutor final : public Executor {
 public:
  /// `sharers` is the number of replicas on `gpu`, which divide its memory.
  CudaExecutor(std::shared_ptr<Gpu> gpu, int index, int sharers);

  const ExecutorInfo& info() const override { return info_; }
  std::shared_ptr<Executor> Clone() const override { return std::make_shared<CudaExecutor>(*this); }
  absl::StatusOr<void*> Allocate(MemoryKind kind, int64_t size) override {
    return gpu_->Allocate(kind, size);
  }
  void Free(MemoryKind kind, void* address, int64_t) override { gpu_->Free(kind, address); }
  absl::StatusOr<std::unique_ptr<CommandQueue>> CreateQueue() override;
  absl::Status health() const override { return gpu_->context()->health(); }

  const std::shared_ptr<Gpu>& gpu() const { return gpu_; }

 private:
  const std::shared_ptr<Gpu> gpu_;
  const ExecutorInfo info_;
};

/// The GPU of an executor of the CUDA platform.
inline const std::shared_ptr<Gpu>& GpuOf(const Executor& executor) {
  return static_cast<const CudaExecutor&>(executor).gpu();
}

inline CUstream StreamOf(CommandQueue& queue) {
  return static_cast<CUstream>(queue.native_handle());
}

}  // namespace chorus::cuda
