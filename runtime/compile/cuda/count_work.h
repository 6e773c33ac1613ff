#pragma once

#include <absl/functional/function_ref.h>

#include "chorus/runtime/compile/cuda/kernel_writer.h"
#include "chorus/runtime/compile/planning.h"

namespace chorus::compile {

/// The architecture that a plan without a GPU is for. Newer ones get the same code.
inline constexpr int kPlannedArchitecture = 90;

/// Of the kernels that the writer has written, which this takes. If dumping is on, it also dumps
/// their PTX.
CudaWork WorkOfKernels(KernelWriter& writer);

/// Adds up the copies of a planned computation, and `of_step` for its other steps.
CudaWork TotalWork(const hlo::Computation& computation,
                   absl::FunctionRef<CudaWork(const hlo::Instruction&)> of_step);

}  // namespace chorus::compile
