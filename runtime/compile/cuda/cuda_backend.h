#pragma once

#include <memory>

#include "chorus/runtime/compile/backend.h"
#include "chorus/runtime/compile/kernel_cache.h"
#include "chorus/runtime/device/compiler.h"

namespace chorus::compile {

/// The back end for executors of the CUDA platform: generated PTX, cuBLAS, cuDNN and CUDA graphs.
std::unique_ptr<Backend> MakeCudaBackend(const CompileTarget& target, KernelCache cache);

}  // namespace chorus::compile
