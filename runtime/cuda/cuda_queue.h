#pragma once

#include <string_view>
#include <vector>

#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {

/// A non-blocking CUDA stream.
class CudaQueue final : public CommandQueue {
 public:
  /// Takes over `stream`.
  CudaQueue(CudaExecutor& executor, CUstream stream);
  ~CudaQueue() override;

  Executor& executor() override { return executor_; }
  void* native_handle() override { return stream_; }
  absl::Status Enter() override;
  void Leave() override { context_.Pop(); }

  absl::Status CopyToDevice(const void* from, DeviceMemory to) override;
  absl::Status CopyToHost(DeviceMemory from, void* to) override;
  absl::Status Copy(DeviceMemory from, DeviceMemory to) override;
  absl::Status CopyFromPeer(Executor& peer, DeviceMemory from, DeviceMemory to) override;
  absl::Status Fill(DeviceMemory memory, uint8_t value) override;
  absl::Status Advise(DeviceMemory unified, MemoryAdvice advice) override;

  absl::StatusOr<FenceRef> Record() override;
  absl::Status WaitFor(Fence& fence) override;
  absl::Status Synchronize() override;

  /// Gives `premise` to the fences from now until the next job, which begins with Enter().
  void RelyOn(Premise premise);
  /// While this is set, Enter() only resumes a job that was suspended.
  void set_in_job(bool in_job) { in_job_ = in_job; }

 private:
  absl::Status CopyBytes(const void* from, void* to, int64_t size, std::string_view action);
  absl::StatusOr<bool> IsPinned(const void* address);
  /// Waits inside the driver. A stream that cannot be waited for ruins its device.
  absl::Status Drain();

  CudaExecutor& executor_;
  Context& context_;
  const Driver& driver_;
  const CUstream stream_;
  std::vector<Premise> premises_;
  bool in_job_ = false;
};

}  // namespace chorus::cuda
