#include "chorus/runtime/cuda/module.h"

#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {

absl::StatusOr<std::unique_ptr<Module>> Module::Load(std::shared_ptr<Gpu> gpu,
                                                     const std::string& ptx) {
  Context& context = *gpu->context();
  char log[4096] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof(log) - 1)};
  CUmodule handle = nullptr;
  const absl::Status status = context.RunBlocking([&] {
    return context.Check(
        context.driver().ModuleLoadDataEx(&handle, ptx.c_str(), 2, options, values),
        "loading kernels");
  });
  if (status.ok()) return std::unique_ptr<Module>(new Module(std::move(gpu), handle));
  if (log[0] == '\0') return status;
  return absl::Status(status.code(), Cat(status.message(), ": ", std::string_view(log)));
}

Module::~Module() {
  gpu_->Dispose([handle = handle_](const Driver& driver) { driver.ModuleUnload(handle); });
}

absl::StatusOr<CUfunction> Module::Kernel(const std::string& name) const {
  Context& context = *gpu_->context();
  CUfunction kernel = nullptr;
  CHORUS_RETURN_IF_ERROR(context.RunBlocking([&] {
    CUresult result = context.driver().ModuleGetFunction(&kernel, handle_, name.c_str());
    if (result == CUDA_SUCCESS) result = context.driver().FuncLoad(kernel);
    return context.Check(result, Cat("loading kernel ", name));
  }));
  return kernel;
}

absl::Status Launch(CommandQueue& queue, CUfunction kernel, LaunchSize size, void** arguments) {
  Context& context = *GpuOf(queue.executor())->context();
  return context.Check(context.driver().LaunchKernel(kernel, size.blocks, 1, 1, size.threads, 1, 1,
                                                     0, StreamOf(queue), arguments, nullptr),
                       "launching a kernel");
}

}  // namespace chorus::cuda
