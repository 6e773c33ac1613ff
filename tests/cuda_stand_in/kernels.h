#pragma once

#include <memory>

#include "tests/cuda_stand_in/machine.h"
#include "tests/cuda_stand_in/ptx/interpreter.h"

namespace chorus::stand_in {

/// The kernel of a function that is fully loaded in the current context.
std::shared_ptr<const ptx::Kernel> LoadedKernel(CUfunction function);

/// Checks a launch on the current device, and copies its arguments. The kernel must outlive the
/// command's execution.
Command KernelCommand(std::weak_ptr<const ptx::Kernel> kernel, ptx::Dim3 grid, ptx::Dim3 block,
                      size_t shared_bytes, void** arguments);

}  // namespace chorus::stand_in
