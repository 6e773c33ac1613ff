#pragma once

#include <memory>

#include "chorus/runtime/compile/backend.h"
#include "chorus/runtime/compile/kernel_cache.h"
#include "chorus/runtime/compile/planning.h"
#include "chorus/runtime/device/compiler.h"

namespace chorus::compile {

class CudaBackend : public Backend {
 public:
  /// What one execution of the plan's entry asks of a GPU.
  virtual CudaWork CountWork(const plan::Plan& plan) const = 0;
};

/// The back end for executors of the CUDA platform: generated PTX, cuBLAS, cuDNN and CUDA graphs.
/// For a target without executors it can only plan, as for a recent GPU that has every library.
std::unique_ptr<CudaBackend> MakeCudaBackend(const CompileTarget& target, KernelCache cache,
                                             bool allow_tf32);

}  // namespace chorus::compile
