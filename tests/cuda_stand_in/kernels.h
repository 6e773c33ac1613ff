#pragma once

#include <memory>

#include "tests/cuda_stand_in/machine.h"
#include "tests/cuda_stand_in/ptx/interpreter.h"

namespace chorus::stand_in {

/// Checks a launch, copies its arguments and queues it. The kernel must outlive its execution.
void EnqueueKernel(Stream& stream, std::weak_ptr<const ptx::Kernel> kernel, ptx::Dim3 grid,
                   ptx::Dim3 block, size_t shared_bytes, void** arguments);

}  // namespace chorus::stand_in
